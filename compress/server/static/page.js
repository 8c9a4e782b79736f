// Text from the user, the model and the database only ever goes into the page as text.

const DOUBTFUL = 0.5;
const byId = (id) => document.getElementById(id);
let latestQuestion = 0;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// A double would round a 64-bit integer, such as an id.
function keepDigits(key, value, context) {
  const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return rounded && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value;
}

async function request(path, body) {
  const headers = { "Content-Type": "application/json" };
  const token = byId("token").value.trim();
  if (token) headers.Authorization = `Bearer ${token}`;
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  const response = await fetch(path, options).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return JSON.parse(await response.text(), keepDigits);
  if (response.status === 401) {
    showForm("sign-in");
    throw new Error(token ? "That is not the server's token." : "");
  }
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.detail ?? `The server replied ${response.status} ${response.statusText}.`);
}

function showForm(id) {
  for (const form of document.forms) form.hidden = form.id !== id;
  byId(id).querySelector("input").focus();
}

function report(status, error = "") {
  byId("status").textContent = status;
  byId("error").textContent = error;
}

function cell(value) {
  const made = element("td", String(value ?? "NULL"));
  made.className = value === null ? "null" : typeof value;
  return made;
}

function table({ columns, rows }) {
  const head = element("tr", ...columns.map((name) => element("th", name)));
  const body = rows.map((row) => element("tr", ...row.map(cell)));
  return element("table", element("thead", head), element("tbody", ...body));
}

function rowCount({ rows, truncated }) {
  const count = `${rows.length.toLocaleString("en")} ${rows.length === 1 ? "row" : "rows"}`;
  return truncated ? `The first ${count}; the query has more.` : `${count}.`;
}

function showAnswer(answer) {
  const doubt = answer.confidence < DOUBTFUL ? ": more likely wrong than right" : "";
  const warnings = [...answer.warnings];
  if (answer.repaired) warnings.push("The model's first answer was refused, and this is a repair.");
  byId("sql").textContent = answer.sql;
  byId("meter").value = answer.confidence;
  byId("confidence").textContent = `Confidence ${Math.floor(100 * answer.confidence)}%${doubt}`;
  byId("warnings").replaceChildren(...warnings.map((warning) => element("li", warning)));
  byId("rows").replaceChildren(answer.rows ? table(answer) : "");
  byId("rows").hidden = !answer.rows;
  byId("answer").hidden = false;
  report(answer.rows ? rowCount(answer) : "", answer.error);
}

async function ask() {
  const number = ++latestQuestion;
  const body = { question: byId("question").value, database: byId("database").value, run: true };
  byId("answer").hidden = true;
  report("Asking…");
  // A slow reply to an earlier question must not replace a later one.
  try {
    const answer = await request("ask", body);
    if (number === latestQuestion) showAnswer(answer);
  } catch (error) {
    if (number === latestQuestion) report("", error.message);
  }
}

async function listDatabases() {
  try {
    const names = await request("databases");
    byId("database").replaceChildren(...names.map((name) => new Option(name)));
    showForm("ask");
    report("");
  } catch (error) {
    report("", error.message);
  }
}

for (const [id, action] of [["ask", ask], ["sign-in", listDatabases]]) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
listDatabases();
