// Conveniences only: every page works without them.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const names = [...document.querySelectorAll("a.name")];
  const at = names.indexOf(event.target.closest(".torrents > li")?.querySelector("a.name"));
  const next = { "/": document.getElementById("q"), j: names[at + 1], k: names[at - 1] }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
  next.select?.();
});

const copy = document.getElementById("copy");
if (copy && navigator.clipboard) {
  copy.hidden = false;
  copy.onclick = async () => {
    await navigator.clipboard.writeText(document.getElementById("magnet").href);
    copy.textContent = "Copied";
  };
}
