#!/usr/bin/env bash
# Runs the seeded suites: busy application, faults, generated schemas and properties.
#   scripts/suites.sh [SEEDS]    Default 24, which has every feature of each. The fault suite takes a third as many.
# POSTGRES_BIN=FOLDER picks another PostgreSQL, and PGBOUNCER_BIN=FILE sends the product through PgBouncer.
set -euo pipefail
cd "$(dirname "$0")/.."

seeds=${1:-24}
BUSY_SEEDS=$seeds SCHEMA_SEEDS=$seeds FAULT_SEEDS=$((seeds / 3)) PROPERTY_CASES=$((seeds * 3)) \
  exec npm test -- "${@:2}" busy/busy.test faults/faults.test schemas/schemas.test schemas/erasure.test property.test
