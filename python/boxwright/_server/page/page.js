// Sends a photo to the server, and shows what comes back. Names are only ever set as text.
import { colourOf, draw, maskPath, readPreview } from "./drawing.js";

const element = (id) => document.getElementById(id);
const [stage, picture, models, threshold] = ["stage", "picture", "model", "threshold"].map(element);

const leastScores = new Map(); // For each model, the score below which the server has nothing.
let file = null;
let request = null;
let shown = null; // The photo, its detections, and the time that they took.

async function ask(path, options) {
  const response = await fetch(path, options);
  if (response.ok) return response;
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `the server answered with status ${response.status}`);
}

function showError(message) {
  element("error").textContent = message;
  element("error").hidden = !message;
}

async function listModels() {
  const names = (await (await ask("v2/models")).json()).models;
  for (const name of names) {
    const { outputs, properties } = await (await ask(`v2/models/${encodeURIComponent(name)}`)).json();
    const has = (wanted) => outputs.some((output) => output.name === wanted);
    if (!properties.photo_input || !has("boxes") || !has("scores")) continue;
    leastScores.set(name, Number(properties.score_threshold ?? 0));
    models.add(new Option(name, name));
  }
  if (!models.length) throw new Error("None of this server's models takes a photo and gives boxes and scores.");
  resetThreshold();
}

function resetThreshold() {
  const least = leastScores.get(models.value);
  // Whole hundredths, as the slider's steps count from its minimum.
  threshold.min = Math.floor(least * 100 + 1e-6) / 100;
  threshold.value = least > 0 ? threshold.min : 0.5;
  element("floor").textContent = `To see scores under ${least}, start the server with a lower --score-threshold.`;
  element("floor").hidden = least === 0;
  showDetections();
}

function detectionsIn(record, photo) {
  return record.scores
    .map((score, row) => ({
      score: score ?? 0,
      label: record.labels?.[row] ?? 0,
      name: record.names?.[row] ?? (record.labels ? `class ${record.labels[row]}` : "object"),
      box: record.boxes[row],
      rotatedBox: record.rotated_boxes?.[row],
      keypoints: record.keypoints?.[row],
      mask: record.masks?.[row]?.counts === undefined ? null : maskPath(record.masks[row], photo.step),
    }))
    .sort((first, second) => second.score - first.score);
}

async function detect(chosen) {
  if (!chosen) return;
  file = chosen;
  request?.abort();
  const { signal } = (request = new AbortController());
  const post = (path) => ask(path, { method: "POST", body: chosen, signal });
  element("name").textContent = chosen.name;
  element("status").textContent = "Detecting…";
  stage.classList.add("busy");
  showError("");
  let result = null;
  try {
    await modelsListed;
    const start = performance.now();
    const record = await (await post(`detect/${encodeURIComponent(models.value)}`)).json();
    const milliseconds = Math.round(performance.now() - start);
    const photo = await readPreview(await post("preview"));
    result = { photo, milliseconds, detections: detectionsIn(record, photo) };
  } catch (error) {
    if (!signal.aborted) showError(error.message);
  }
  if (signal.aborted) return; // A later photo has the page now.
  shown = result;
  stage.classList.remove("busy");
  showDetections();
}

const kept = () => shown.detections.filter((detection) => detection.score >= Number(threshold.value));

function showDetections() {
  element("threshold-value").textContent = Number(threshold.value).toFixed(2);
  picture.hidden = !shown;
  element("invitation").hidden = Boolean(shown);
  element("masks-choice").hidden = !shown?.detections.some((detection) => detection.mask);
  element("detections").replaceChildren(...(shown ? kept().map(rowFor) : []));
  element("status").textContent = shown
    ? `${kept().length} of ${shown.detections.length} detections · ` +
      `${shown.photo.width} × ${shown.photo.height} · ${shown.milliseconds} ms`
    : "";
  redraw();
}

function rowFor(detection) {
  const span = (className, textContent) => Object.assign(document.createElement("span"), { className, textContent });
  const swatch = span("swatch", "");
  swatch.style.background = colourOf(detection.label);
  const row = document.createElement("li");
  row.append(swatch, span("class", detection.name), span("score", detection.score.toFixed(2)));
  row.addEventListener("pointerenter", () => redraw([detection]));
  row.addEventListener("pointerleave", () => redraw());
  return row;
}

function redraw(detections) {
  if (shown) draw(picture, stage.getBoundingClientRect(), shown.photo, detections ?? kept(), element("masks").checked);
}

const modelsListed = listModels();
modelsListed.catch((error) => showError(error.message));

element("file").addEventListener("change", (event) => {
  detect(event.target.files[0]);
  event.target.value = ""; // Or choosing the same file again would be no change.
});
element("masks").addEventListener("change", () => redraw());
threshold.addEventListener("input", showDetections);
models.addEventListener("change", () => {
  resetThreshold();
  detect(file);
});
stage.addEventListener("click", () => shown || element("file").click());
new ResizeObserver(() => redraw()).observe(stage);

document.addEventListener("paste", (event) => detect(event.clipboardData.files[0]));
document.addEventListener("dragover", (event) => {
  event.preventDefault();
  stage.classList.add("dragging");
});
document.addEventListener("dragleave", () => stage.classList.remove("dragging"));
document.addEventListener("drop", (event) => {
  event.preventDefault();
  stage.classList.remove("dragging");
  if (event.dataTransfer.files.length) detect(event.dataTransfer.files[0]);
  else showError("That was not a file. Save the picture, and drop the file here.");
});
