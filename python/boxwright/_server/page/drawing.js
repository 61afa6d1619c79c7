// Draws a photo and its detections on a canvas.

const GOLDEN_ANGLE = 137.508; // Hues this far apart stay distinct for the most labels.
const CAPTION_HEIGHT = 19;
const LEAST_KEYPOINT_SCORE = 0.5;

export const colourOf = (label) => `hsl(${(label * GOLDEN_ANGLE + 20) % 360} 85% 62%)`;

/** The response of /preview, as a bitmap in which a pixel stands for `step` by `step` of the photo's. */
export async function readPreview(response) {
  const [width, height, step] = ["Photo-Width", "Photo-Height", "Preview-Step"].map((name) =>
    Number(response.headers.get(name)),
  );
  const rgb = new Uint8Array(await response.arrayBuffer());
  const image = new ImageData(Math.ceil(width / step), Math.ceil(height / step));
  const rgba = image.data.fill(255);
  for (let from = 0, to = 0; from < rgb.length; from += 3, to += 4) {
    rgba[to] = rgb[from];
    rgba[to + 1] = rgb[from + 1];
    rgba[to + 2] = rgb[from + 2];
  }
  return { width, height, step, bitmap: await createImageBitmap(image) };
}

/** COCO's compressed runs: signed numbers of five bits a character, which from the fourth on are differences. */
function runsIn(counts) {
  const runs = [];
  let value = 0;
  let weight = 1;
  for (const character of counts) {
    const bits = character.charCodeAt(0) - 48;
    value += (bits & 31) * weight;
    weight *= 32;
    if (bits & 32) continue;
    if (bits & 16) value -= weight;
    runs.push(value + (runs.length > 2 ? runs.at(-2) : 0));
    [value, weight] = [0, 1];
  }
  return runs;
}

/** Runs go down the columns, clear and set in turn. Only one column in `step` is kept, as in the preview. */
export function maskPath({ size: [height, width], counts }, step) {
  const path = new Path2D();
  let start = 0;
  runsIn(counts).forEach((length, index) => {
    const end = start + length;
    for (let x = Math.floor(start / height); index % 2 === 1 && x * height < end; x++) {
      const top = Math.max(start - x * height, 0);
      if (x % step === 0) path.rect(x, top, step, Math.min(end - x * height, height) - top);
    }
    start = end;
  });
  return { path, width, height };
}

export function draw(canvas, room, photo, detections, withMasks) {
  const scale = Math.min(room.width / photo.width, room.height / photo.height);
  const [width, height] = [photo.width, photo.height].map((side) => Math.max(Math.floor(side * scale), 1));
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.imageSmoothingQuality = "high";
  context.drawImage(photo.bitmap, 0, 0, photo.width / photo.step, photo.height / photo.step, 0, 0, width, height);

  const bestLast = detections.toReversed();
  for (const { mask, label } of bestLast) {
    if (!mask || !withMasks) continue;
    context.save();
    context.scale(width / mask.width, height / mask.height);
    Object.assign(context, { globalAlpha: 0.45, fillStyle: colourOf(label) });
    context.fill(mask.path);
    context.restore();
  }
  for (const detection of bestLast) drawOutline(context, detection, scale);
  for (const detection of bestLast) drawCaption(context, detection, scale, width);
}

function drawOutline(context, { box, rotatedBox, keypoints, label }, scale) {
  context.save();
  Object.assign(context, { strokeStyle: colourOf(label), fillStyle: colourOf(label), lineWidth: 2 });
  for (const [x, y, score] of keypoints ?? []) {
    if (score < LEAST_KEYPOINT_SCORE) continue;
    context.beginPath();
    context.arc(x * scale, y * scale, 3.5, 0, 2 * Math.PI);
    context.fill();
  }
  if (rotatedBox) {
    const [x, y, width, height] = rotatedBox.map((value) => value * scale);
    context.translate(x, y);
    context.rotate(rotatedBox[4]);
    context.strokeRect(-width / 2, -height / 2, width, height);
  } else {
    const [left, top, right, bottom] = box.map((value) => value * scale);
    context.strokeRect(left, top, right - left, bottom - top);
  }
  context.restore();
}

function drawCaption(context, { box, name, score, label }, scale, canvasWidth) {
  const text = `${name} ${score.toFixed(2)}`;
  Object.assign(context, { font: "600 13px system-ui, sans-serif", textBaseline: "middle" });
  const width = context.measureText(text).width + 10;
  const left = Math.max(Math.min(box[0] * scale - 1, canvasWidth - width), 0);
  const top = Math.max(box[1] * scale - CAPTION_HEIGHT, 0);
  context.fillStyle = colourOf(label);
  context.fillRect(left, top, width, CAPTION_HEIGHT);
  context.fillStyle = "#10131a";
  context.fillText(text, left + 5, top + CAPTION_HEIGHT / 2 + 1);
}
