// page.go concatenates the script files into one module. Text is inserted only with
// append() and textContent: the Content-Security-Policy forbids parsing a string as HTML.

const $ = id => document.getElementById(id);

function createElement(tag, props, ...children) {
  const node = Object.assign(document.createElement(tag), props);
  node.append(...children.filter(Boolean));
  return node;
}

// A row has a label cell on the left and a value cell on the right.
const createValueCell = (...children) => createElement('div', {className: 'value'}, ...children);
const createLabelCell = (title, detail) => createElement('div', {className: 'grow'}, title, createElement('small', {}, detail));

// renderRows reuses the row of each item whose key is unchanged, so that a refresh does
// not lose the focus or a click. createRow(item) returns {node, update(item)}.
function renderRows(list, items, getKey, createRow, emptyText) {
  const previousRows = list.rowsByKey ?? new Map();
  list.rowsByKey = new Map();
  const nodes = items.map(item => {
    const row = previousRows.get(getKey(item)) ?? createRow(item);
    list.rowsByKey.set(getKey(item), row);
    row.update(item);
    return row.node;
  });
  if (!nodes.length) nodes.push(createElement('li', {className: 'empty'}, emptyText));
  for (const node of [...list.children]) if (!nodes.includes(node)) node.remove();
  nodes.forEach((node, i) => list.children[i] === node || list.insertBefore(node, list.children[i] ?? null));
}

// setOptions takes [value, label] pairs. It does nothing if they are unchanged.
function setOptions(select, pairs) {
  if (select.pairs === JSON.stringify(pairs)) return;
  select.pairs = JSON.stringify(pairs);
  const selected = select.value;
  select.replaceChildren(...pairs.map(([value, label]) => new Option(label, value, false, value === selected)));
}

const formatNumber = new Intl.NumberFormat('en').format;
const formatCompact = new Intl.NumberFormat('en', {notation: 'compact', maximumSignificantDigits: 3}).format;
const formatTime = (time, showSeconds) => new Date(time).toLocaleTimeString('en-GB', {timeStyle: showSeconds ? 'medium' : 'short'});
const sum = counts => counts.reduce((a, b) => a + b, 0);
const formatRuleName = (chain, rule) => chain ? `${chain} / ${rule}` : rule;

function formatDuration(seconds) {
  const units = [[86400, 'd'], [3600, 'h'], [60, 'min'], [1, 's']];
  const i = units.findIndex(([size]) => seconds >= size);
  if (i < 0) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  const [size, name] = units[i], [smaller, smallerName] = units[i + 1] ?? [Infinity];
  const remainder = Math.floor(seconds % size / smaller);
  return `${Math.floor(seconds / size)} ${name}` + (remainder ? ` ${remainder} ${smallerName}` : '');
}

// location.href may contain credentials, and fetch throws on such a URL.
const apiRoot = location.origin + location.pathname.replace(/\/?$/, '/api/');

async function callApi(endpoint, body) {
  const postOptions = body && {method: 'POST', headers: {'Content-Type': 'application/json'}, body: JSON.stringify(body)};
  const response = await fetch(apiRoot + endpoint, {...postOptions, signal: AbortSignal.timeout(15000)});
  const result = await response.json().catch(() => null);
  if (!response.ok || !result) throw new Error(result?.detail ?? `the response has status ${response.status} and no JSON body`);
  return result;
}

// createOrderedCaller wraps callApi. A call returns null if the response to a later call has already arrived.
function createOrderedCaller() {
  let lastSent = 0, lastReceived = 0;
  return async (...args) => {
    const sequence = ++lastSent, result = await callApi(...args);
    if (sequence < lastReceived) return null;
    lastReceived = sequence;
    return result;
  };
}

let toastTimer;
function showToast(message, failed) {
  Object.assign($('toast'), {textContent: message, className: failed ? 'failed' : '', hidden: false});
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { $('toast').hidden = true; }, failed ? 10000 : 4000);
}

// createHandler returns an event handler that shows the error of run in a toast.
const createHandler = run => async event => {
  if (event?.type === 'submit') event.preventDefault();
  try {
    await run();
  } catch (error) {
    showToast(error.message, true);
  }
};

// submitChange posts a change, and refreshes every panel that it may affect.
async function submitChange(endpoint, body, formatMessage) {
  try {
    showToast(formatMessage(await callApi(endpoint, body)));
  } finally {
    refreshPanels();
  }
  await showLookup();
}
