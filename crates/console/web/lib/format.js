// Numbers as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const UNKNOWN = "–";

/** @param {number | null | undefined} number */
export function count(number) {
  return number === null || number === undefined ? UNKNOWN : whole.format(number);
}

/** @param {number} number @param {string} noun */
export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} number */
export function compact(number) {
  return short.format(number);
}

/** @param {number} fraction */
export function percent(fraction) {
  return `${threeDigits.format(fraction * 100)}%`;
}

/** @param {number} amount @param {[number, string][]} units By rising size. */
function scaled(amount, units) {
  const [factor, unit] = units.findLast(([factor]) => amount >= factor) ?? units[0];
  return `${threeDigits.format(amount / factor)} ${unit}`;
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  return scaled(bytes, [
    [2 ** 10, "KiB"],
    [2 ** 20, "MiB"],
    [2 ** 30, "GiB"],
    [2 ** 40, "TiB"],
  ]);
}

/** @param {number | null | undefined} us */
export function latency(us) {
  if (us === null || us === undefined) return UNKNOWN;
  return scaled(us, [
    [1, "µs"],
    [1e3, "ms"],
    [1e6, "s"],
  ]);
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.ceil(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 2 * 3600) return `${Math.round(seconds / 60)} min`;
  return seconds < 2 * 86400 ? `${Math.round(seconds / 3600)} h` : `${count(seconds / 86400)} days`;
}

/** @param {number} unixMs */
export function clockTime(unixMs) {
  return new Date(unixMs).toLocaleTimeString("en-GB");
}
