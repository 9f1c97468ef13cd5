// What one tab knows. Gradio's own events would keep it on the server, write over a box that is being typed in, and
// drop a message that is sent during another. Gradio provides `server`.
const TURNS_SENT = 64, RETRY_MS = 1000;
const one = (selector) => document.querySelector(selector);
const box = (name) => one(`#${name} :is(input, textarea)`);
const selected = () => hits[one("#ranked :checked")?.value];
let chat = [], taught = [], accepted = [], hits = [], changes = 0, running = false;

function report(state, text) {
  one("#status").className = state;
  one("#status").textContent = text;
  one("#ranked").disabled = state !== "ready"; // the list is that of an earlier chat
  for (const name of ["answer", "teach"]) one(`#${name}`).disabled = state !== "ready" || !hits.length;
  one("#forget").disabled = !taught.length;
}

function showSelected() {
  one("#picture").querySelectorAll("figure").forEach((figure, number) => (figure.hidden = hits[number] !== selected()));
}

function ask() {
  const texts = ["replies", "glossary", "search"].map((name) => [name, box(name)?.value ?? ""]);
  return server.show({ chat: chat.slice(-TURNS_SENT), taught, ...Object.fromEntries(texts) }).catch(() => null);
}

// One request at a time. An answer that a change has overtaken is not shown.
async function rank() {
  changes++;
  report("busy", "Ranking…");
  if (running) return;
  running = true;
  let shown, asked;
  do {
    asked = changes;
    if (!(shown = await ask())) {
      report("error", "The server does not answer. Your chat is kept, and goes on when the server is back.");
      await new Promise((resume) => setTimeout(resume, RETRY_MS));
    }
  } while (!shown || asked !== changes);
  running = false;
  if (shown.error) {
    taught = taught.filter((lesson) => accepted.includes(lesson));
    return report("error", shown.error);
  }
  [hits, accepted] = [shown.hits, taught];
  for (const name of ["ranked", "picture"]) one(`#${name}`).innerHTML = shown[name];
  one("#ranked input")?.setAttribute("checked", "");
  showSelected();
  report("ready", "Ranked replies" + (taught.length ? `, with what you taught (${taught.length})` : ""));
}

function clear(name) {
  box(name).value = "";
  box(name).dispatchEvent(new Event("input", { bubbles: true }));
}

function say(role, content) {
  chat.push({ role, content });
  one("#chat").append(Object.assign(document.createElement("p"), { className: role, textContent: content, dir: "auto" }));
  one("#chat").scrollTop = one("#chat").scrollHeight;
  clear("search");
}

function send() {
  if (box("message").value.trim()) say("user", box("message").value);
  clear("message");
}

const actions = {
  "#message button": send,
  "#answer": () => selected() && say("assistant", selected().text),
  "#teach": () => {
    if (!selected()) return;
    const said = chat.slice(-TURNS_SENT), others = ([known]) => JSON.stringify(known) !== JSON.stringify(said);
    taught = [...taught.filter(others), [said, selected().name]];
    clear("search");
  },
  "#forget": () => (taught = []),
  "#restart": () => {
    chat = [];
    one("#chat").replaceChildren();
    clear("search");
  },
  "#rank": () => {},
};

document.addEventListener("click", ({ target }) => {
  const pressed = Object.keys(actions).find((selector) => target.closest(selector));
  if (!pressed) return;
  actions[pressed]();
  rank();
});
document.addEventListener("keydown", (event) => {
  if (event.target !== box("message") || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
  rank();
});
document.addEventListener("input", (event) => event.isTrusted && event.target === box("search") && rank());
one("#ranked").addEventListener("change", showSelected);
