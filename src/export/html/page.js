
"use strict";
// Search and filters. Session text is only read: nothing here parses or inserts HTML.
const MAX_HIGHLIGHT_COUNT = 2000;
const SEARCH_DELAY_MS = 120;
// The labels that the page adds are not searched.
const LABEL_SELECTOR = "article > h2, .call > h3, .call details > summary";

const toolbar = document.querySelector("search");
const queryInput = document.getElementById("query");
const callSelect = document.getElementById("calls");
const expandButton = document.getElementById("expand");
const statusOutput = document.getElementById("status");
const entries = [...document.querySelectorAll("main > [data-kind]")];
const textIndexes = new Map();
let cardsOpenedBySearch = [];
let matches = [];
let currentMatchIndex = -1;
let searchTimer;

// The text of an entry, and the end offset of each of its text nodes.
function getTextIndex(entry) {
  if (!textIndexes.has(entry)) {
    const index = { text: "", nodes: [] };
    const walker = document.createTreeWalker(entry, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const node = walker.currentNode;
      if (node.parentElement.closest(LABEL_SELECTOR)) continue;
      index.text += node.data;
      index.nodes.push({ node, end: index.text.length });
    }
    textIndexes.set(entry, index);
  }
  return textIndexes.get(entry);
}

// A match can span several highlighted tokens.
function findRanges(entry, pattern, maxCount) {
  const { text, nodes } = getTextIndex(entry);
  const ranges = [];
  let nodeIndex = 0;
  const locateOffset = (offset) => {
    while (nodes[nodeIndex].end <= offset) nodeIndex++;
    const { node, end } = nodes[nodeIndex];
    return [node, offset - end + node.length];
  };
  for (const match of text.matchAll(pattern)) {
    const range = new Range();
    range.setStart(...locateOffset(match.index));
    const [lastNode, lastOffset] = locateOffset(match.index + match[0].length - 1);
    range.setEnd(lastNode, lastOffset + 1);
    if (ranges.push(range) >= maxCount) break;
  }
  return ranges;
}

function revealRange(range) {
  let card = range.startContainer.parentElement.closest("details");
  for (; card; card = card.parentElement.closest("details")) {
    if (!card.open) cardsOpenedBySearch.push(card);
    card.open = true;
  }
}

function setHighlight(name, ranges) {
  if (CSS.highlights) CSS.highlights.set(name, new Highlight(...ranges));
}

function applyFilters() {
  clearTimeout(searchTimer);
  searchTimer = undefined;
  const hiddenKinds = new Set([...toolbar.querySelectorAll("[name=kind]:not(:checked)")].map((input) => input.value));
  const callClass = callSelect?.value;
  const pattern = queryInput.value && new RegExp(queryInput.value.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), "giu");
  for (const card of cardsOpenedBySearch) card.open = false;
  cardsOpenedBySearch = [];
  matches = [];
  currentMatchIndex = -1;
  for (const entry of entries) {
    let isVisible = !hiddenKinds.has(entry.dataset.kind) && (!callClass || entry.classList.contains(callClass));
    if (isVisible && pattern) {
      const ranges = findRanges(entry, pattern, Math.max(1, MAX_HIGHLIGHT_COUNT - matches.length));
      isVisible = ranges.length > 0;
      if (isVisible) revealRange(ranges[0]);
      matches.push(...ranges);
    }
    entry.hidden = !isVisible;
  }
  setHighlight("match", matches.slice(0, MAX_HIGHLIGHT_COUNT));
  setHighlight("current-match", []);
  const visibleCount = entries.filter((entry) => !entry.hidden).length;
  statusOutput.value = pattern || visibleCount < entries.length ? `${visibleCount} of ${entries.length} shown` : "";
}

function selectMatch(isBackward) {
  if (searchTimer) applyFilters();
  if (matches.length === 0) return;
  currentMatchIndex = isBackward ? Math.max(currentMatchIndex, 0) - 1 : currentMatchIndex + 1;
  currentMatchIndex = (currentMatchIndex + matches.length) % matches.length;
  const range = matches[currentMatchIndex];
  revealRange(range);
  setHighlight("current-match", [range]);
  const codeBlock = range.startContainer.parentElement.closest("pre");
  if (codeBlock) {
    const bounds = codeBlock.getBoundingClientRect();
    const { left, top } = range.getBoundingClientRect();
    codeBlock.scrollBy(left - bounds.left - bounds.width / 2, top - bounds.top - bounds.height / 2);
  }
  scrollBy(0, range.getBoundingClientRect().top - innerHeight / 2);
  statusOutput.value = `Match ${currentMatchIndex + 1} of ${matches.length}`;
}

function resetFilters() {
  queryInput.value = "";
  if (callSelect) callSelect.value = "";
  for (const input of toolbar.querySelectorAll("[name=kind]")) input.checked = true;
  applyFilters();
}

toolbar.addEventListener("input", (event) => {
  if (event.target !== queryInput) return applyFilters();
  clearTimeout(searchTimer);
  searchTimer = setTimeout(applyFilters, SEARCH_DELAY_MS);
});
queryInput.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.isComposing) selectMatch(event.shiftKey);
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === queryInput) return;
  event.preventDefault();
  queryInput.focus();
});
expandButton?.addEventListener("click", () => {
  const isExpanded = expandButton.classList.toggle("expanded");
  expandButton.textContent = isExpanded ? "Collapse all" : "Expand all";
  cardsOpenedBySearch = [];
  for (const card of document.querySelectorAll(".call")) card.open = isExpanded;
});
// A hidden message cannot be scrolled to.
document.querySelector("nav")?.addEventListener("click", (event) => {
  if (event.target.hash && document.querySelector(event.target.hash).hidden) resetFilters();
});
// A browser restores the controls after a reload.
addEventListener("pageshow", applyFilters);
toolbar.hidden = false;
