// Where the person's hand is, so that nothing moves under it.

const MOVING_MS = 2000;
const RESTING_MS = 10_000; // after this, a pointer that is on no control is taken to have been left there

let pointer = null;
let movedAt = -Infinity;
let isTyping = false;

for (const type of ["pointermove", "pointerdown"]) {
  addEventListener(type, (event) => {
    pointer = event.pointerType === "mouse" ? [event.clientX, event.clientY] : null;
    [movedAt, isTyping] = [performance.now(), false];
  }, { passive: true });
}
addEventListener("keydown", () => (isTyping = true));
document.documentElement.addEventListener("pointerleave", () => (pointer = null));

/** It may be on its way to anything. */
export const isMoving = () => performance.now() - movedAt < MOVING_MS;

/** The elements that are pointed at and focused, the one last used first. */
export function underHand() {
  const pointed = pointer && document.elementFromPoint(...pointer);
  const isMeant = pointed?.closest(performance.now() - movedAt < RESTING_MS ? ".item, .controls, .chart" : ".controls");
  const both = [isMeant && pointed, document.querySelector("main :is(.item, .controls) :focus-visible, main .controls:focus-visible")];
  return (isTyping ? both.reverse() : both).filter(Boolean);
}

/** Call `draw`, and scroll so that what is under the hand, or else what is being read, stays where it is. */
export function keepingStill(draw) {
  const isInSight = (element) => element.getBoundingClientRect().bottom > 0 && element.getBoundingClientRect().top < innerHeight;
  const read = scrollY > 0 && document.elementFromPoint(innerWidth / 2, innerHeight / 2);
  const anchor = underHand().find(isInSight) ?? read;
  const marks = anchor ? [anchor, anchor.closest(".item")].filter(Boolean) : [];
  const before = marks.map((mark) => mark.getBoundingClientRect().top);
  draw();
  const kept = marks.findIndex((mark) => mark.isConnected);
  const shift = kept < 0 ? 0 : marks[kept].getBoundingClientRect().top - before[kept];
  if (Math.abs(shift) < 1) return;
  document.body.style.minHeight = `${scrollY + shift + innerHeight}px`; // or a short page could not scroll that far
  scrollBy(0, shift);
}
