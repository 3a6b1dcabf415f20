"use strict";
// Steps through the story that story.py tells.

const byId = (id) => document.getElementById(id);
const story = JSON.parse(byId("story").textContent);
const lastRound = story.moves.length - 1;
const MOVE_MS = 600;
const ROUND_MS = 900;
const REST = 0.72; // a message stops at least this far along its route, short of its receiver
const WIDTH = 560; // of the grid, with MARGIN for its numbers
const MARGIN = 26;
const cellWidth = Math.min(48, (WIDTH - MARGIN) / story.chunks);
const cellHeight = Math.min(30, (WIDTH - MARGIN) / story.ranks);
const still = matchMedia("(prefers-reduced-motion: reduce)").matches;
const layer = addShape(document.querySelector("#fabric svg"), "g", {});
let round = 0;
let held = []; // by rank and chunk: an entry of story.sets
let timer = null;
let animation = 0;

function colour(chunk) {
  return `hsl(${(330 * chunk) / story.chunks} 70% 66%)`;
}

function addShape(parent, name, attributes, text = "") {
  const shape = document.createElementNS(parent.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) shape.setAttribute(key, value);
  shape.textContent = text;
  return parent.appendChild(shape);
}

function replay() {
  held = Array.from({ length: story.ranks }, () => new Array(story.chunks).fill([0, "no rank"]));
  for (const gains of story.gains.slice(0, round + 1)) {
    for (const [rank, chunk, set] of gains) held[rank][chunk] = story.sets[set];
  }
}

function drawGrid() {
  const canvas = byId("grid");
  canvas.width = 2 * WIDTH;
  canvas.height = 2 * (MARGIN + cellHeight * story.ranks);
  const pen = canvas.getContext("2d");
  const [width, height] = [cellWidth - (cellWidth > 5 ? 2 : 0), cellHeight - 2];
  const corner = (rank, chunk) => [MARGIN + chunk * cellWidth, MARGIN + rank * cellHeight];
  pen.scale(2, 2);
  pen.font = "12px Helvetica, Arial, sans-serif";
  pen.textAlign = "center";
  for (let rank = 0; rank < story.ranks; rank += Math.ceil(14 / cellHeight)) {
    pen.fillText(rank, MARGIN / 2, corner(rank, 0)[1] + height / 2 + 4);
  }
  for (let chunk = 0; chunk < story.chunks; chunk += Math.ceil(28 / cellWidth)) {
    pen.fillText(chunk, corner(0, chunk)[0] + width / 2, MARGIN - 7);
  }
  held.forEach((row, rank) => row.forEach(([count], chunk) => {
    const [x, y] = corner(rank, chunk);
    const full = (height * count) / story.whole[rank];
    pen.fillStyle = "#edf1f6";
    pen.fillRect(x, y, width, height);
    pen.fillStyle = colour(story.transposes ? (rank * story.chunks) / story.ranks : chunk);
    pen.fillRect(x, y + height - full, width, full);
  }));
  pen.lineWidth = Math.min(1.2, width / 5);
  for (const [rank, chunk] of round ? story.gains[round] : []) pen.strokeRect(...corner(rank, chunk), width, height);
}

function drawMessages(moving) {
  cancelAnimationFrame(animation);
  layer.replaceChildren();
  const trails = addShape(layer, "g", {});
  const movers = story.moves[round].map(([route, source, target, chunks]) => {
    const fill = chunks.length ? colour(chunks[0]) : "white";
    const d = "M" + story.routes[route].flatMap((link) => story.lines[link]).join(" ");
    const trail = addShape(trails, "path", { d, class: "trail", stroke: fill });
    const disc = addShape(layer, "g", { class: "message" });
    addShape(disc, "title", {}, `rank ${source} → rank ${target}: chunk ${chunks.join(", ")}`);
    addShape(disc, "circle", { r: 10, fill });
    addShape(disc, "text", {}, chunks.length === 1 ? chunks[0] : `×${chunks.length}`);
    const length = trail.getTotalLength();
    const rest = Math.max(REST * length, length - 22);
    return (progress) => {
      const { x, y } = trail.getPointAtLength(progress * rest);
      disc.setAttribute("transform", `translate(${x} ${y})`);
    };
  });
  const start = performance.now();
  const advance = () => {
    const progress = moving ? Math.min(1, (performance.now() - start) / MOVE_MS) : 1;
    for (const move of movers) move(progress);
    if (progress < 1) animation = requestAnimationFrame(advance);
  };
  advance();
}

function show(wanted) {
  const previous = round;
  round = Math.max(0, Math.min(lastRound, wanted));
  replay();
  drawGrid();
  drawMessages(round === previous + 1 && !still);
  const due = story.due.flatMap((chunks, rank) => chunks.map((chunk) => held[rank][chunk][0] / story.whole[rank]));
  const done = due.filter((share) => share === 1).length;
  const sent = story.moves[round].length;
  byId("round").value = round;
  byId("detail").textContent = "Point at a cell to see whose inputs it holds.";
  byId("status").textContent =
    `Round ${round} of ${lastRound}: ${sent} message${sent === 1 ? "" : "s"}, ${done} of ${due.length} results complete`;
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function go(wanted) {
  pause();
  show(wanted);
}

function togglePlay() {
  if (timer !== null) return pause();
  const tick = () => {
    show(round === lastRound ? 0 : round + 1);
    if (round === lastRound) pause();
  };
  byId("play").textContent = "Pause";
  timer = setInterval(tick, ROUND_MS);
  tick();
}

function describeCell(event) {
  const scale = WIDTH / event.target.clientWidth;
  const rank = Math.floor((event.offsetY * scale - MARGIN) / cellHeight);
  const chunk = Math.floor((event.offsetX * scale - MARGIN) / cellWidth);
  const set = held[rank]?.[chunk];
  if (set) byId("detail").textContent = `Rank ${rank}, chunk ${chunk}: the input of ${set[1]}`;
}

const KEYS = {
  ArrowLeft: () => go(round - 1),
  ArrowRight: () => go(round + 1),
  Home: () => go(0),
  End: () => go(lastRound),
  " ": togglePlay,
};

byId("back").onclick = KEYS.ArrowLeft;
byId("next").onclick = KEYS.ArrowRight;
byId("play").onclick = togglePlay;
byId("round").max = lastRound;
byId("round").oninput = (event) => go(Number(event.target.value));
byId("grid").onpointermove = describeCell;
document.onkeydown = (event) => {
  if (!(event.key in KEYS) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  KEYS[event.key]();
};
show(0);
