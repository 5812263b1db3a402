// Everything is readable without this file. It adds filters that live in the address, ages, and the theme switch.
"use strict";

function applyFilters(form) {
  const words = form.elements.q.value.toLowerCase().split(/\s+/).filter(Boolean);
  const machine = form.elements.machine ? form.elements.machine.value : "";
  let matches = 0;
  for (const section of document.querySelectorAll("[data-machine]")) {
    section.hidden = Boolean(machine) && section.dataset.machine !== machine;
  }
  for (const item of document.querySelectorAll("[data-filter]")) {
    const text = [...item.querySelectorAll("[data-key]")].map((key) => key.dataset.key).join(" ") + item.textContent;
    item.hidden = !words.every((word) => text.toLowerCase().includes(word));
    if (!item.hidden && !item.closest("[data-machine][hidden]")) matches += 1;
  }
  form.elements.matches.value = words.length ? `${matches} shown` : "";
}

function setUpFilters(form) {
  const fields = [...form.querySelectorAll("input, select")];
  const readAddress = () => {
    const wanted = new URLSearchParams(location.hash.slice(1));
    for (const field of fields) field.value = wanted.get(field.name) || "";
    applyFilters(form);
  };
  form.addEventListener("input", () => {
    const chosen = fields.filter((field) => field.value).map((field) => [field.name, field.value]);
    history.replaceState(null, "", "#" + new URLSearchParams(chosen));
    applyFilters(form);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", readAddress);
  form.hidden = false;
  readAddress();
}

// The page may be days older than the moment at which it is read, so ages are worked out here.
function showAge(time) {
  const hours = (Date.now() - Date.parse(time.dateTime)) / 3.6e6;
  const age = hours < 1 ? "under 1 h" : hours < 48 ? `${Math.round(hours)} h` : `${Math.round(hours / 24)} days`;
  time.textContent = "short" in time.dataset ? `${age} ago` : `${age} ago, on ${time.textContent}`;
  time.classList.toggle("stale", hours >= 48);
}

function setUpTheme(button) {
  const root = document.documentElement;
  try {
    root.dataset.theme = localStorage.getItem("theme") || "";
  } catch { /* storage can be refused under file:// */ }
  button.addEventListener("click", () => {
    const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.dataset.theme = dark ? "light" : "dark";
    dispatchEvent(new Event("themechange"));
    try {
      localStorage.setItem("theme", root.dataset.theme);
    } catch { /* as above */ }
  });
  button.hidden = false;
}

document.querySelectorAll(".filters").forEach(setUpFilters);
document.querySelectorAll("time[datetime]").forEach(showAge);
setUpTheme(document.getElementById("theme"));
