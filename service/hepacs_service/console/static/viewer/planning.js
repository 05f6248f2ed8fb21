// The liver in 3D, with the resection that is chosen from the list or put together from segments.

import { Refusal, api, toast } from "../api.js";
import { Scene } from "./scene.js";

const SIDES = [["R", "L"], ["A", "P"], ["F", "H"]];
const NO_WEBGL = "This browser has no WebGL2, so the liver cannot be drawn in 3D. Resections and their figures still work.";

function sideTowards(direction) {
  const sizes = direction.map(Math.abs);
  const axis = sizes.indexOf(Math.max(...sizes));
  return SIDES[axis][Number(direction[axis] > 0)];
}

export async function startPlanning(viewer, path, controls) {
  const part = (selector) => viewer.querySelector(`.planning ${selector}`);
  const boxes = [...viewer.querySelectorAll('[name="segment"]')];
  const boxOf = (mesh) => boxes.find((box) => box.dataset.mesh === mesh?.name);
  const segments = () => boxes.filter((box) => box.checked).map((box) => box.value);
  const isWedge = () => controls.resection?.value === "wedge";
  let model, scene;
  let latest = 0;

  function paint() {
    if (!scene) return;
    const isRemnant = controls.look.value === "remnant";
    const liver = isWedge() ? model.wedge : model.parts.filter((mesh) => mesh.is_liver);
    const isRemoved = (mesh) => mesh.name === "Wedge" || boxOf(mesh)?.checked;
    scene.shown = [
      ...model.parts.filter((mesh) => !mesh.is_liver).map((mesh) => ({ mesh, colour: mesh.colour, opacity: 1 })),
      ...liver.filter((mesh) => !isRemoved(mesh)).map((mesh) => ({ mesh, colour: mesh.colour, opacity: isRemnant ? 1 : 0.3 })),
      ...liver.filter((mesh) => isRemoved(mesh) && !isRemnant).map((mesh) => ({ mesh, colour: model.removed_colour, opacity: 0.3 })),
    ];
    scene.redraw();
  }

  async function showChoice() {
    paint();
    if (!boxes.length || !controls.resection) return;
    const turn = ++latest;
    const query = new URLSearchParams(segments().map((number) => ["segments", number]));
    if (controls.choose) controls.choose.disabled = true;
    part(".outcome").textContent = isWedge() || query.size ? "…" : "Choose a resection, or click segments.";
    if (!isWedge() && !query.size) return;
    const answer = await api(`GET ${path}/resection?${query}`).catch((refusal) => ({ text: refusal.message }));
    if (turn !== latest) return;
    part(".outcome").textContent = answer.text;
    if (controls.choose) controls.choose.disabled = !answer.resection;
  }

  function useList() {
    const listed = controls.resection?.value.split(",") ?? [];
    for (const box of boxes) box.checked = listed.includes(box.value);
    showChoice();
  }

  function useSegments() {
    if (controls.resection) {
      controls.resection.value = segments().join(",");
      controls.resection.value ||= ""; // "Other segments", if the list lacks these
    }
    showChoice();
  }

  /** The choice is a finding like any other, so the Review form saves it in the user's name. */
  function enterChoice() {
    const { elements } = document.getElementById("changes");
    elements["values.planned_operation"].value = isWedge() ? "NAR" : "AR";
    elements["values.planned_segments"].value = segments().join(",");
    elements["values.planned_operation"].dispatchEvent(new Event("input", { bubbles: true }));
  }

  controls.resection?.addEventListener("input", useList);
  for (const box of boxes) box.addEventListener("input", useSegments);
  controls.choose?.addEventListener("click", () => {
    if ("corrected" in viewer.dataset) return toast("First save or undo your changes to the outlines.", "bad");
    enterChoice();
    location.replace("#review");
    document.getElementById("changes").requestSubmit(document.querySelector("#changes .primary"));
  });
  viewer.addEventListener("input", ({ target }) => target.name === "look" && paint());
  useList();

  try {
    model = await api(`GET ${path}/surfaces`);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    part(".message").textContent = error.message;
    return;
  }
  for (const mesh of model.parts) boxOf(mesh)?.parentElement.style.setProperty("--colour", `rgb(${mesh.colour})`);
  scene = Scene.on(part("canvas"), model.parts, (event) => boxOf(scene.meshAt(event, model.parts.filter(boxOf)))?.click());
  Object.assign(part(".message"), { textContent: NO_WEBGL, hidden: Boolean(scene) });
  part("canvas").addEventListener("draw", () => {
    const [right, up] = scene.axes;
    part(".left").textContent = sideTowards(right.map((each) => -each));
    part(".top").textContent = sideTowards(up);
  });
  paint();
}
