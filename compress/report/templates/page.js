// Tips, folds, filters, commands and downloads. The page reads whole without any of them.
document.documentElement.classList.add("scripted");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const tip = document.getElementById("tip");

function showTip(lines, x, y) {
  tip.textContent = lines.join("\n");
  tip.hidden = false;
  const left = Math.min(x, document.documentElement.clientWidth - tip.offsetWidth - 8);
  tip.style.left = `${Math.max(left, 0) + scrollX}px`;
  tip.style.top = `${y + scrollY}px`;
}

function hideTip() {
  tip.hidden = true;
}

document.addEventListener("focusout", hideTip);
document.addEventListener("keydown", ({ key }) => key === "Escape" && hideTip());

// Heat maps: one stop for the Tab key, and the arrow keys within.
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
for (const table of all(".heat table")) {
  const describe = ({ target: cell }) => {
    if (!cell.matches("tbody td")) return hideTip();
    const [row, column] = [cell.parentElement.cells[0], table.rows[0].cells[cell.cellIndex]];
    const place = `${row.textContent} · ${column.textContent}: ${cell.textContent}`;
    const { left, bottom } = cell.getBoundingClientRect();
    showTip([place, cell.dataset.tip].filter(Boolean), left, bottom + 6);
  };
  table.querySelector("tbody td")?.setAttribute("tabindex", 0);
  table.addEventListener("pointerover", describe);
  table.addEventListener("focusin", describe);
  table.addEventListener("mouseleave", hideTip);
  table.addEventListener("keydown", (event) => {
    if (!(event.key in MOVES)) return;
    event.preventDefault();
    const [down, right] = MOVES[event.key];
    const cell = event.target;
    const next = table.rows[cell.parentElement.rowIndex + down]?.cells[cell.cellIndex + right];
    if (!next?.matches("tbody td")) return;
    cell.removeAttribute("tabindex");
    next.tabIndex = 0;
    next.focus();
  });
}

// A table that is wider than the page says so.
const overflow = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    target.parentElement.classList.toggle("overflows", target.scrollWidth > target.clientWidth + 1);
  }
});
all(".scroll").forEach((scroller) => overflow.observe(scroller));

// A long list shows its first rows, of those that its filters let through.
function fold(list) {
  const rows = all("[data-row]:not([hidden])", list);
  const first = "unfolded" in list.dataset ? Infinity : Number(list.dataset.first);
  rows.forEach((row, index) => row.classList.toggle("folded", index >= first));
  const button = list.querySelector(".unfold");
  button.hidden = rows.length <= first;
  button.textContent = `Show all ${rows.length}`;
}

function unfold(list) {
  list.dataset.unfolded = "";
  fold(list);
}

for (const list of all("[data-first]")) {
  const button = Object.assign(document.createElement("button"), { className: "unfold" });
  button.onclick = () => unfold(list);
  list.querySelector(".tools").prepend(button);
  fold(list);
}

function showCut(number) {
  const table = document.querySelector("[data-table=cuts]");
  unfold(table);
  const row = all("[data-row]", table)[number - 1];
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
  hideTip();
}

const changed = document.getElementById("changed");
if (changed) {
  const form = changed.querySelector("form");
  const rows = all("[data-row]", changed);
  const filter = () => {
    const { outcome, database, error, text } = Object.fromEntries(new FormData(form));
    for (const row of rows) {
      row.hidden = !(
        (!outcome || row.dataset.outcome === outcome) &&
        (!database || row.dataset.database === database) &&
        row.dataset.errors.includes(error) &&
        row.textContent.toLowerCase().includes(text.toLowerCase())
      );
    }
    form.querySelector("output").value = `${rows.filter((row) => !row.hidden).length} of ${rows.length}`;
    fold(changed);
  };
  form.addEventListener("input", filter);
  form.addEventListener("submit", (event) => event.preventDefault());
  filter();
}

function download(name, blob) {
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: name }).click();
}

for (const button of all("[data-csv]")) {
  // The byte order mark makes Excel read UTF-8.
  button.onclick = () => download(`${button.dataset.name}.csv`, new Blob(["\ufeff", button.dataset.csv], { type: "text/csv" }));
}

for (const button of all("[data-copy]")) {
  button.onclick = async () => {
    getSelection().selectAllChildren(button.previousElementSibling);
    await navigator.clipboard?.writeText(button.previousElementSibling.textContent);
  };
}

// Commands are stored for the run's folder, as ".". A page that is opened from the disk knows
// where that is, and so makes them work from any folder.
const where = document.getElementById("where");
const storedAdvice = where.textContent;
const onDisk = location.protocol === "file:" && location.pathname.endsWith("/report.html");

function quoted(path) {
  if (/^\/[A-Za-z]:\//.test(path)) return `"${path.slice(1)}"`;
  return /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
}

function placeCommands(absolute) {
  const folder = absolute ? quoted(decodeURIComponent(location.pathname.replace(/\/[^/]*$/, ""))) : ".";
  for (const code of all("[data-command]")) {
    code.textContent = code.dataset.command.replace(/(?<= )\.(?=\/| |$)/g, () => folder);
  }
  where.textContent = absolute ? "The commands take this page's folder to be the run's." : storedAdvice;
}

placeCommands(onDisk);

// Paper gets every fold open, and no path of this machine.
let openedForPrint = [];
addEventListener("beforeprint", () => {
  openedForPrint = all("details:not([open])");
  openedForPrint.forEach((details) => (details.open = true));
  placeCommands(false);
});
addEventListener("afterprint", () => {
  openedForPrint.forEach((details) => (details.open = false));
  placeCommands(onDisk);
});

function openLinked() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches("details")) target.open = true;
}

addEventListener("hashchange", openLinked);
openLinked();

all("[data-chart]").forEach(mount);
