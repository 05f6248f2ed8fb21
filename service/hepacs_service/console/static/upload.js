// Sends the chosen files one by one, and then asks for the analysis. A refused value costs no second upload.

import { Refusal, api, goOn } from "./api.js";
import { attempt, fieldsOf, watchDrops } from "./forms.js";

const AT_ONCE = 4;
const form = document.getElementById("upload");
const zone = form.querySelector(".drop");
const progress = form.querySelector("progress");
const progressText = document.getElementById("progress-text");
let files = [];
let sentAs = null;

const megabytes = () => files.reduce((sum, file) => sum + file.size, 0) / 2 ** 20;
const refusal = (cause) => new Refusal("The scan was not taken.", { files: cause });

function choose(chosen) {
  if (form.getAttribute("aria-busy")) return;
  [files, sentAs] = [chosen, null];
  const what = files.length === 1 ? files[0].name : `${files.length} files`;
  zone.querySelector("output").value = files.length ? `${what}, ${megabytes().toFixed(1)} MB` : "";
}

async function filesUnder(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const reader = entry.createReader();
  const found = [];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    found.push(...(await Promise.all(batch.map(filesUnder))).flat());
  }
  return found;
}

async function sendFiles() {
  const { limitMb, mostFiles } = form.dataset;
  if (!files.length) throw refusal("Choose the scan’s files first.");
  if (megabytes() > limitMb) throw refusal(`The upload is over the limit of ${limitMb} MB.`);
  if (files.length > mostFiles) throw refusal(`An upload may have ${mostFiles} files at most.`);
  const { upload } = await api("POST /api/v1/uploads");
  const waiting = [...files];
  Object.assign(progress, { max: files.length, value: 0 });
  const sender = async () => {
    for (let file; (file = waiting.shift()); progress.value++) {
      await api(`POST /api/v1/uploads/${upload}/files`, file);
    }
  };
  try {
    await Promise.all(Array.from({ length: AT_ONCE }, sender));
  } catch (error) {
    waiting.length = 0;
    throw refusal(error.message);
  }
  return upload;
}

async function analyse() {
  const sentBefore = sentAs;
  try {
    progress.hidden = false;
    progressText.textContent = "Sending the files…";
    sentAs ??= await sendFiles();
    progress.removeAttribute("value");
    progressText.textContent = "Checking them…";
    const answer = await api(`POST /api/v1/uploads/${sentAs}/analysis`, fieldsOf(form));
    goOn(answer.detail, `/cases/${answer.job_id}`);
  } catch (error) {
    if (error.status !== 422 || error.fields.files) sentAs = null;
    if (error.status === 404 && sentBefore) return await analyse(); // the server no longer has them
    throw error;
  } finally {
    progress.hidden = true;
    progressText.textContent = "";
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(form, analyse);
});
zone.addEventListener("change", ({ target }) => choose([...target.files]));
watchDrops(zone, async (dataTransfer) => {
  const entries = [...dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
  choose((await Promise.all(entries.map(filesUnder))).flat());
});
