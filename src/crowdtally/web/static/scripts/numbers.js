// The parser of every number field. It returns the value that the user meant, or throws: it never drops a character.

const METRES_PER_UNIT = [
  [/^(m|met(re|er)s?)$/, 1],
  [/^(cm|centimet(re|er)s?)$/, 0.01],
  [/^(mm|millimet(re|er)s?)$/, 0.001],
  [/^(km|kilomet(re|er)s?)$/, 1000],
  [/^(ft|foot|feet|'|’)$/, 0.3048],
  [/^(in|inch(es)?|"|”)$/, 0.0254],
  [/^(yds?|yards?)$/, 0.9144],
];

const findLengthFactor = (unit) => METRES_PER_UNIT.find(([pattern]) => pattern.test(unit))?.[1] ?? NaN;

function findAreaFactor(unit) {
  const match = /^(?:sq(?:uare)?(.+)|(.+?)\^?2)$/.exec(unit);
  return findLengthFactor(match?.[1] ?? match?.[2]) ** 2;
}

const findDensityFactor = (unit) => 1 / findAreaFactor(/^(?:p|people|persons?)?(?:\/|per)(.+)$/.exec(unit)?.[1] ?? "");

/** `findFactor` returns the size of a typed unit in the field's unit, or NaN if it does not measure the quantity. */
export const QUANTITIES = {
  coordinate: { unit: "m", findFactor: findLengthFactor, isSigned: true },
  height: { unit: "m", findFactor: findLengthFactor },
  area: { unit: "m²", findFactor: findAreaFactor },
  density: { unit: "per m²", findFactor: findDensityFactor },
};

const NUMBER_AND_UNIT = /^([+-]?) ?([.,]?\d(?:[\d.,]|[ '’](?=\d))*)(e[+-]?\d+)? ?(\D.*)?$/;
const PLAIN_DIGITS = /^(\d*)(?:[.,](\d*))?$/;
const GROUPED_DIGITS = /^([1-9]\d{0,2}([., '’])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?$/;
const AMBIGUOUS_DIGITS = /^([1-9]\d{0,2})([.,])(\d{3})$/;

/** Return `digits` with a decimal point and no group separators. */
function normalizeDigits(digits, locale) {
  const [, whole, separator, fraction] = AMBIGUOUS_DIGITS.exec(digits) ?? [];
  if (separator === "," || (separator && (1e6).toLocaleString(locale).includes("."))) {
    throw new Error(`“${digits}” is ambiguous: type ${whole}${fraction} or ${whole}${separator}${fraction}0.`);
  }
  const plain = PLAIN_DIGITS.exec(digits);
  if (plain) return `${plain[1]}.${plain[2] ?? ""}`;
  const grouped = GROUPED_DIGITS.exec(digits);
  return grouped ? `${grouped[1].replace(/\D/g, "")}.${grouped[3] ?? ""}` : "NaN";
}

/** Return `text` in the unit of `quantity`, or undefined if it is blank. `1.234` is ambiguous in some locales. */
export function parseQuantity(text, quantity, locale = navigator.language) {
  const normalizedText = text
    .replace(/(?<=[\d.,])\p{No}/gu, "?") // NFKC would turn 12² into 122, and 1½ into 11⁄2
    .normalize("NFKC")
    .replace(/\p{Cf}/gu, "")
    .replace(/[\p{Pd}−]/gu, "-")
    .replace(/\s+/g, " ")
    .trim()
    .toLowerCase();
  if (!normalizedText) return undefined;
  const [, sign, digits, exponent = "", unit] = NUMBER_AND_UNIT.exec(normalizedText) ?? [];
  const number = digits ? Number(sign + normalizeDigits(digits, locale) + exponent) : NaN;
  if (!Number.isFinite(number)) throw new Error(`“${text.trim()}” is not a number such as 7.5 or 7,5.`);
  const factor = unit ? quantity.findFactor(unit.replace(/ |(?<=[a-z])\./g, "")) : 1;
  if (Number.isNaN(factor)) throw new Error(`“${text.trim()}” has an unknown unit or extra text: type one number, in ${quantity.unit}.`);
  if (number <= 0 && !quantity.isSigned) throw new Error(`“${text.trim()}” must be greater than 0.`);
  return Number((number * factor).toPrecision(15));
}

/** Return text that `parseQuantity` reads back as `value` in every locale. */
export const formatFieldValue = (value) => String(value ?? "").replace(/^-?[1-9]\d{0,2}\.\d{3}$/, "$&0");
