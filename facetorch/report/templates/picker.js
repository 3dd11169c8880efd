// Turns a click on a raw scan into a point in its file's units and axes. `click_map` in raw_views.py gives the data.
const EMPTY = -32768, REACH_CELLS = 3, noses = new Map();

// The height of the surface nearest to (x, y), which run from 0 to 1 across the panel.
function heightAt(panel, cells, x, y) {
  const heights = new DataView(Uint8Array.from(atob(panel.heights), (letter) => letter.charCodeAt(0)).buffer);
  let nearest = REACH_CELLS, height = null;
  for (let cell = 0; cell < cells * cells; cell++) {
    const steps = heights.getInt16(2 * cell, true);
    const distance = Math.hypot((cell % cells) + 0.5 - x * cells, Math.floor(cell / cells) + 0.5 - y * cells);
    if (steps !== EMPTY && distance < nearest) [nearest, height] = [distance, steps * panel.step];
  }
  return height;
}

function pointAt(map, left, top) {
  for (const panel of map.panels) {
    const x = (left - panel.left) / map.pixels, y = (top - map.top) / map.pixels;
    const height = x >= 0 && x <= 1 ? heightAt(panel, map.cells, x, y) : null;
    if (height === null) continue;
    const [right, up, out] = panel.axes;
    return panel.centre.map((at, i) => at + panel.side * ((x - 0.5) * right[i] + (0.5 - y) * up[i] + height * out[i]));
  }
  return null;
}

function ring(map, panel, point, image) {
  const along = (axis) => axis.reduce((sum, part, i) => sum + part * (point[i] - panel.centre[i]), 0) / panel.side;
  const mark = document.createElement("i");
  mark.style.left = `${(100 * (panel.left + (0.5 + along(panel.axes[0])) * map.pixels)) / image.naturalWidth}%`;
  mark.style.top = `${(100 * (map.top + (0.5 - along(panel.axes[1])) * map.pixels)) / image.naturalHeight}%`;
  return mark;
}

function list() {
  const text = ["path,nose_x,nose_y,nose_z", ...[...noses].map((row) => row.join(",")), ""].join("\n");
  document.querySelector("textarea").value = text;
  document.querySelector("#save").href = `data:text/csv;charset=utf-8,${encodeURIComponent(text)}`;
}

for (const picture of document.querySelectorAll(".raw")) {
  const image = picture.querySelector("img"), output = picture.nextElementSibling;
  image.addEventListener("click", (event) => {
    const map = JSON.parse(picture.querySelector("script").textContent), box = image.getBoundingClientRect();
    const scale = image.naturalWidth / box.width;
    const point = pointAt(map, (event.clientX - box.left) * scale, (event.clientY - box.top) * scale);
    picture.querySelectorAll("i").forEach((mark) => mark.remove());
    if (point) {
      const digits = Math.min(20, Math.max(0, Math.ceil(3 - Math.log10(map.panels[0].side))));
      const [x, y, z] = point.map((value) => value.toFixed(digits));
      noses.set(map.path, `${x},${y},${z}`);
      output.textContent = `nose_x ${x}, nose_y ${y}, nose_z ${z}. Click beside the scan to take it back.`;
      picture.append(...map.panels.map((panel) => ring(map, panel, point, image)));
    } else {
      noses.delete(map.path);
      output.textContent = "";
    }
    list();
  });
}
list();
