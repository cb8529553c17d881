// A partition is a virtual node and the arc that ends at it.

/** @typedef {{ point: number, group: number, first: number, points: number }} Partition */

export const POINTS = 65536;

/** @param {import("../lib/types.js").Status["ring"]} ring @returns {Partition[]} */
export function partitionsOf(ring) {
  return ring.map(({ point, group }, index) => {
    const before = ring[(index + ring.length - 1) % ring.length].point;
    return { point, group, first: (before + 1) % POINTS, points: (point - before + POINTS) % POINTS || POINTS };
  });
}
