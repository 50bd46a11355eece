"use strict";
// The page is whole without this: a token's details are its title, which this shows better.
const root = document.documentElement;
const details = document.getElementById("details");
const TOKEN = ".stream [title], .stream [data-details]";
const CHOICE = /^ *([\d.]+)% {2}(.*)$/;
let chosen = null;

function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

function row(line) {
  const choice = CHOICE.exec(line);
  if (!choice) return element("div", line);
  const made = element("div", "");
  const bar = element("i", "");
  bar.style.width = `${choice[1]}%`;
  made.className = "choice";
  made.append(element("span", `${choice[1]}%`), bar, element("span", choice[2]));
  return made;
}

function place() {
  if (!chosen) return;
  const box = chosen.getClientRects()[0] ?? chosen.getBoundingClientRect();
  const below = box.bottom + 8 + details.offsetHeight < innerHeight;
  const left = Math.min(box.left, root.clientWidth - details.offsetWidth - 8);
  details.style.left = `${Math.max(left, 4)}px`;
  details.style.top = `${below ? box.bottom + 8 : Math.max(box.top - details.offsetHeight - 8, 4)}px`;
}

function choose(token) {
  if (token === chosen) return;
  chosen?.classList.remove("chosen");
  chosen = token;
  details.hidden = !token;
  if (!token) return;
  token.dataset.details ??= token.title;
  token.removeAttribute("title");
  token.classList.add("chosen");
  details.replaceChildren(...token.dataset.details.split("\n").map(row));
  place();
}

const visibleTokens = (stream) => [...stream.querySelectorAll(TOKEN)].filter((t) => t.offsetParent);

// An answer is one tab stop, and the arrow keys move through its tokens.
for (const stream of document.querySelectorAll(".stream")) {
  stream.addEventListener("focus", () => stream.contains(chosen) || choose(visibleTokens(stream)[0] ?? null));
  stream.addEventListener("blur", () => choose(null));
  stream.addEventListener("keydown", (event) => {
    const tokens = visibleTokens(stream);
    const at = tokens.indexOf(chosen);
    const next = { ArrowRight: at + 1, ArrowLeft: at - 1, Home: 0, End: tokens.length - 1 }[event.key];
    if (event.key === "Escape") choose(null);
    if (!tokens[next]) return;
    event.preventDefault();
    tokens[next].scrollIntoView({ block: "nearest" });
    choose(tokens[next]);
  });
}
document.addEventListener("mousemove", (event) => choose(event.target.closest?.(TOKEN) ?? null));
document.addEventListener("scroll", place, { passive: true });

const themeButton = document.getElementById("theme");
themeButton.hidden = false;
themeButton.addEventListener("click", () => {
  root.dataset.theme = getComputedStyle(root).colorScheme === "dark" ? "light" : "dark";
});
