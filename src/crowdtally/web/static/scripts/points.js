// Arithmetic on [x, y] points.

export const clampValue = (value, low, high) => Math.min(Math.max(value, low), high);

export const measureDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

export const roundPoint = (point) => point.map((value) => Math.round(value * 10) / 10);

/** Return the index of the point nearest to `position`, or -1 if none is within `radius`. */
export function findNearestIndex(points, position, radius) {
  let nearestIndex = -1;
  let nearestDistance = radius;
  points.forEach((point, index) => {
    const distance = measureDistance(point, position);
    if (distance <= nearestDistance) [nearestIndex, nearestDistance] = [index, distance];
  });
  return nearestIndex;
}
