// Numbers, times and names as the page writes them.

const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const relative = new Intl.RelativeTimeFormat("en", { style: "narrow" });
const SPANS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];

export const number = (value) => plain.format(value);
export const compact = (value) => short.format(value).replace("K", "k");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function dollars(value) {
  if (value == null) return "no price";
  const digits = value >= 100 || Number.isInteger(value) ? 0 : value < 0.01 ? 4 : value < 0.1 ? 3 : 2;
  return `$${value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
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

export function ago(date) {
  const seconds = (Date.now() - Date.parse(date)) / 1000;
  if (seconds < 60) return "just now";
  const [name, size] = SPANS.find(([, size]) => seconds >= size);
  return relative.format(-Math.floor(seconds / size), name);
}

export const clock = (date) => new Date(date).toLocaleTimeString([], { hourCycle: "h23" });
