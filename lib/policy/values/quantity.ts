import { type RetentionError, refused } from "../../core/errors.ts";
import { quote } from "../../core/words.ts";

/** The message is the value and what is wrong with it, so that a caller can put the value's source in front. */
export function badValue(text: string, fault: string): RetentionError {
  return refused(`${quote(text)} ${fault}`);
}

export const isDecimal = (text: string): boolean => /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?$/i.test(text);

/** `1.000` and `1,000` are one in some countries and a thousand in others. */
export function refuseThousandsSeparator(text: string): void {
  if (/(?<![\d.])[1-9]\d{0,2}[.,]\d{3}(?!\d)/.test(text)) {
    throw badValue(text, "is ambiguous. Write the number without a thousands separator.");
  }
}

export function parseCount(text: string): number {
  const digits = text.replace(/(?<=\d)_(?=\d)/g, "");
  const count = Number(digits);
  if (!isDecimal(digits) || !Number.isInteger(count)) throw badValue(text, "is not a whole number.");
  if (count < 1) throw badValue(text, "must be 1 or more.");
  return count;
}

/** `50%` or `0.5`, as a fraction. */
export function parseShare(text: string): number {
  const isPercentage = text.endsWith("%");
  const digits = isPercentage ? text.slice(0, -1).trim() : text;
  if (!isDecimal(digits) || Number(digits) < 0) throw badValue(text, "is not a share such as 50% or 0.5.");
  return isPercentage ? Number((Number(digits) / 100).toPrecision(15)) : Number(digits);
}

export function parseSwitch(text: string): boolean {
  if (/^(true|t|yes|y|on|1)$/i.test(text)) return true;
  if (/^(false|f|no|n|off|0)$/i.test(text)) return false;
  throw badValue(text, "is neither true nor false.");
}
