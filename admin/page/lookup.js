const maxValues = 4;
let lookupValues = null; // the values whose result is shown
const fetchLookup = createOrderedCaller();

async function lookUpClient(values) {
  lookupValues = values;
  [...$('lookup-values').children].forEach((input, i) => { input.value = values[i] ?? ''; });
  $('lookup').scrollIntoView({block: 'nearest'});
  await showLookup();
}

async function showLookup() {
  const values = lookupValues;
  if (!values) return;
  const result = await fetchLookup('lookup', {values}).catch(error => {
    $('lookup-result').replaceChildren();
    throw error;
  });
  if (!result) return;
  const {counters, empty, unchecked} = result;
  const refusing = counters.filter(c => c.refusing && !c.shadow);
  const formatNames = guards => [...new Set(guards.map(g => formatRuleName(g.chain, g.name)))].join(', ');
  $('lookup-result').replaceChildren(
    createElement('p', {className: refusing.length ? 'verdict bad' : 'verdict good'},
      refusing.length ? `Refused by ${formatNames(refusing)}.` : 'No counter refuses this client now.'),
    createElement('ul', {className: 'rows scroll'}, ...counters.map(c => createCounterRow(c, values))),
    createElement('p', {className: 'note'}, empty.length && `No usage under ${formatNames(empty)}.`),
    createElement('p', {className: 'note'}, unchecked.length && 'Needs another value: ' +
      unchecked.map(g => `${formatRuleName(g.chain, g.name)} by ${g.key}`).join('; ') + '.'));
}

function createCounterRow(c, values) {
  const name = formatRuleName(c.chain, c.name), banned = c.kind === 'ban' && c.refusing;
  const detail = [c.shared && 'shared by all clients', c.wide && 'shared by a group of clients', c.value !== c.key && c.value,
    c.type, c.shadow && 'shadow'];
  const reset = createHandler(async () => {
    if (c.shared && !confirm(`${name} counts all clients together. Reset it for all of them?`)) return;
    if (c.wide && !confirm(`${name} also counts other clients in the same subnet or range. Reset it for all of them?`)) return;
    await submitChange('reset', {values, id: c.id}, () => banned ? `${c.value} is no longer banned.` : `${name} is reset.`);
  });
  const row = createElement('li', {title: c.key ? `By ${c.key}` : ''},
    createLabelCell(createElement('b', {}, name), detail.filter(Boolean).join(' · ')), createCounterCell(c, banned),
    c.kind !== 'deny' && createElement('button', {className: 'reset', onclick: reset}, banned ? 'Unban' : 'Reset'));
  row.dataset.rule = c.name;
  return row;
}

function createCounterCell(c, banned) {
  const attributes = {className: c.shadow ? 'warn' : 'bad'};
  if (c.kind === 'deny') return createValueCell(createElement('span', attributes, 'On the deny list'));
  const retryDelay = c.refusing && c.retry_after > 0 && createElement('small', attributes, `for ${formatDuration(c.retry_after)}`);
  if (banned) return createValueCell(createElement('span', attributes, `Banned, level ${c.used}`), retryDelay);
  return createValueCell(`${formatNumber(c.used)} of ${formatNumber(c.limit)}${c.kind === 'ban' ? ' strikes' : ''}`,
    createGauge(c.used / (c.limit || 1), c.refusing),
    retryDelay || createElement('small', {}, `per ${formatDuration(c.per_seconds)}`));
}

$('lookup-more').onclick = () => {
  const input = createElement('input',
    {spellcheck: false, autocapitalize: 'off', ariaLabel: 'Another value', placeholder: 'Another value'});
  $('lookup-values').append(input);
  $('lookup-more').disabled = $('lookup-values').children.length >= maxValues;
  input.focus();
};
$('lookup-form').onsubmit = createHandler(() =>
  lookUpClient([...$('lookup-values').children].map(input => input.value.trim()).filter(Boolean)));
