import { type Hint, policyFlags } from "../hints.ts";
import type { Line } from "../text.ts";
import { nextStep } from "./layout.ts";

/** `paused` is all that is paused now, where `*` is every policy. */
export function pausedView(paused: string[], hint: Hint): Line[] {
  if (paused.length === 0) return ["Nothing is paused."];
  return paused.includes("*")
    ? nextStep("All policies are paused. To carry on:", hint("resume"))
    : nextStep(`Paused: ${paused.join(", ")}. To carry on:`, hint("resume", ...policyFlags(paused)));
}
