// Numbers, times and names as the page writes them.

const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3, roundingMode: "trunc" });
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const SPANS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

export const number = (value) => plain.format(value);
export const compact = (value) => (value < 10_000 ? number(value) : short.format(value).replace("K", "k"));
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${/[.!?]$/.test(text) ? "" : "."}`;
export const listed = (words) => new Intl.ListFormat("en-GB").format(words);
export const sum = (items, amount) => items.reduce((total, item) => total + (amount(item) ?? 0), 0);

/** With its cents, and never rounded up to a whole dollar, so that a budget which is nearly spent does not read as spent. */
export function dollars(value, roundingMode = value % 1 > 0.99 ? "trunc" : "halfExpand") {
  if (value == null) return "no price";
  if (value > 0 && value < 0.0001) return "<$0.0001";
  const digits = Number.isInteger(value) ? 0 : 2;
  const most = value < 0.01 ? 4 : value < 0.1 ? 3 : digits;
  return `$${value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: most, roundingMode })}`;
}

/** The two largest units, as in `1h 30m`. */
export function duration(seconds) {
  if (seconds < 10) return `${Number(Math.max(seconds, 0).toFixed(1))}s`;
  const whole = Math.round(seconds);
  const first = SPANS.findIndex(([, size]) => whole >= size);
  return SPANS.map(([name, size], index) => [Math.floor((whole % (SPANS[index - 1]?.[1] ?? Infinity)) / size), name[0]])
    .slice(first, first + 2)
    .filter(([count]) => count)
    .map((part) => part.join(""))
    .join(" ");
}

export const secondsSince = (date) => (Date.now() - Date.parse(date)) / 1000;

export function ago(date) {
  const seconds = secondsSince(date);
  if (seconds < 60) return "just now";
  const [name, size] = SPANS.find(([, size]) => seconds >= size);
  return relative.format(-Math.floor(seconds / size), name);
}

export const clock = (date) => new Date(date).toLocaleTimeString([], { hourCycle: "h23" });
export const moment = (date) => new Date(date).toLocaleString([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

/** Days are written as `2026-03-01`, and belong to the proxy's time zone. */
export const addDays = (day, days) => new Date(Date.parse(day) + days * 86_400_000).toISOString().slice(0, 10);
export const dayName = (day) => new Date(day).toLocaleDateString("en", { month: "short", day: "numeric", timeZone: "UTC" });
