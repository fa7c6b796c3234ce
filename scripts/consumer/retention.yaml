version: 1
policies:
  sessions:
    table: sessions
    expire: { at: expires_at }
    actions: [delete]
