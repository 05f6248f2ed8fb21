// The slice viewer. The server draws slice and mask as one picture, so the two can never be out of step.

import { api } from "./api.js";

async function start(viewer) {
  const screen = viewer.querySelector(".screen");
  const message = viewer.querySelector(".message");
  const controls = viewer.querySelector("fieldset");
  const { slice, preset, opacity, level, width, position, levelValue, widthValue } = controls.elements;
  let series;
  try {
    series = await api(`GET ${viewer.dataset.slices}`);
  } catch (refusal) {
    message.textContent = refusal.message;
    return;
  }

  // One picture is asked for at a time, and always the newest wanted, so that fast scrolling builds no queue.
  let shown = "";
  let loading = false;
  async function draw() {
    const number = slice.value;
    const look = new URLSearchParams({ level: level.value, width: width.value, opacity: opacity.value });
    const wanted = `${viewer.dataset.slices}/${number}?${look}`;
    const digits = usual.width < 20 ? 2 : 0;
    levelValue.value = level.valueAsNumber.toFixed(digits);
    widthValue.value = width.valueAsNumber.toFixed(digits);
    if (loading || wanted === shown) return;
    loading = true;
    const picture = Object.assign(new Image(), { src: wanted, alt: `Slice ${number} of ${series.count}` });
    message.hidden = await picture.decode().then(() => true, () => false);
    message.textContent = "This slice cannot be shown.";
    screen.querySelector("img")?.remove();
    if (message.hidden) screen.prepend(picture);
    position.value = `${number} / ${series.count}`;
    [shown, loading] = [wanted, false];
    draw();
  }

  function goTo(number) {
    slice.value = number;
    draw();
  }

  function usePreset() {
    const chosen = series.windows[preset.selectedIndex];
    [level.value, width.value] = [chosen.level, chosen.width];
  }

  const [usual] = series.windows;
  const widest = Math.max(...series.windows.map((each) => each.width));
  Object.assign(level, { min: usual.level - 1.5 * usual.width, max: usual.level + 1.5 * usual.width });
  Object.assign(width, { min: usual.width / 20, max: Math.max(widest, 3 * usual.width) });
  preset.append(...series.windows.map((each) => new Option(each.name)));
  screen.querySelector(".left").textContent = series.left;
  screen.querySelector(".top").textContent = series.top;
  slice.max = series.count;
  controls.disabled = false;
  usePreset();
  goTo(viewer.dataset.start || series.widest);

  preset.addEventListener("input", usePreset);
  controls.addEventListener("input", draw);
  document.addEventListener("click", ({ target }) => {
    if (!target.dataset.slice) return;
    goTo(target.dataset.slice);
    screen.scrollIntoView({ block: "nearest" });
  });

  let turned = 0; // a touchpad sends many small steps
  screen.addEventListener("wheel", (event) => {
    if (event.ctrlKey) return;
    event.preventDefault();
    turned += event.deltaMode ? event.deltaY * 40 : event.deltaY;
    if (Math.abs(turned) < 30) return;
    goTo(slice.valueAsNumber + Math.sign(turned));
    turned = 0;
  }, { passive: false });

  screen.addEventListener("keydown", (event) => {
    const steps = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1, PageDown: 10, PageUp: -10 };
    const step = { ...steps, Home: -series.count, End: series.count }[event.key];
    if (event.key.toLowerCase() === "o" && !event.ctrlKey) {
      opacity.value = opacity.valueAsNumber ? 0 : opacity.defaultValue;
    } else if (!step) return;
    event.preventDefault();
    goTo(slice.valueAsNumber + (step ?? 0));
  });

  // A finger drags through the slices. A mouse sets the window, as in any PACS viewer.
  let grip;
  screen.addEventListener("pointerdown", (event) => {
    screen.setPointerCapture(event.pointerId);
    const values = { slice: slice.valueAsNumber, level: level.valueAsNumber, width: width.valueAsNumber };
    grip = { x: event.clientX, y: event.clientY, ...values };
  });
  screen.addEventListener("lostpointercapture", () => (grip = null));
  screen.addEventListener("pointermove", (event) => {
    if (!grip) return;
    const [right, down] = [event.clientX - grip.x, event.clientY - grip.y];
    if (event.pointerType !== "mouse") return goTo(grip.slice + Math.round(down / 8));
    level.value = grip.level + (down * usual.width) / 400;
    width.value = grip.width + (right * usual.width) / 200;
    draw();
  });
}

document.querySelectorAll(".viewer").forEach(start);
