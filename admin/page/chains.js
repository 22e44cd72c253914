const maxListedChains = 30;

function showChains() {
  const {chains, traffic} = overview;
  const filter = $('chain-filter').value.trim().toLowerCase();
  const matching = chains.filter(c => c.name.toLowerCase().includes(filter));
  const byChain = Map.groupBy(traffic.series, s => s.chain);
  const items = matching.slice(0, maxListedChains).map(c => {
    const getCounts = outcome => sumSeries(filterByOutcome(byChain.get(c.name) ?? [], outcome), traffic.points);
    return {...c, admitted: getCounts('admitted'), refused: getCounts('refused')};
  });
  renderRows($('chains'), items, c => c.name, createChainRow, 'No chains.');
  $('chain-filter').hidden = chains.length < 8 && !filter;
  $('chains-note').textContent =
    (matching.length > items.length ? `The first ${items.length} of ${formatNumber(matching.length)} chains. ` : '') +
    'In shadow mode a chain counts requests but refuses none. An override applies to this instance until it restarts. ' +
    'To change all instances, edit the policy file.';
}

function createChainRow({name}) {
  const setOverride = (setting, message) =>
    submitChange('switch', {chain: name, ...setting}, () => `${name} ${message}, on this instance.`);
  const shadow = createElement('input', {type: 'checkbox', className: 'shadow', onchange: createHandler(() =>
    setOverride({shadow: shadow.checked}, shadow.checked ? 'is in shadow mode' : 'is enforced'))});
  const mode = createElement('select', {className: 'failure', onchange: createHandler(() =>
    setOverride({failure_mode: mode.value}, `has the failure mode “${mode.value}”`))});
  const chips = createElement('div', {className: 'chips'}), counts = createValueCell();
  const sparkline = $('chart').cloneNode();
  sparkline.removeAttribute('id');

  const node = createElement('li', {},
    createElement('div', {className: 'grow'}, createElement('b', {}, name), chips), sparkline, counts,
    createElement('label', {}, shadow, 'Shadow'),
    createElement('label', {}, createElement('span', {className: 'muted'}, 'On failure'), mode));
  node.dataset.chain = name;
  let renderedGuards = null;
  return {node, update(c) {
    drawSparkline(sparkline, c.admitted, c.refused);
    counts.replaceChildren(`${formatNumber(sum(c.admitted))} admitted`,
      createElement('small', {}, `${formatNumber(sum(c.refused))} refused`));
    shadow.checked = c.shadow;
    setOptions(mode, [['default', c.failure_mode_switched ? 'default' : `default: ${c.failure_mode}`],
      ...['open', 'local', 'closed'].map(m => [m, m])]);
    const selected = c.failure_mode_switched ? c.failure_mode : 'default';
    if (mode.value !== selected) mode.value = selected;
    if (renderedGuards === JSON.stringify(c.guards)) return;
    renderedGuards = JSON.stringify(c.guards);
    chips.replaceChildren(...c.guards.map(g => createElement('span',
      {className: g.shadow ? 'chip warn' : 'chip', title: g.key ? `${g.type} by ${g.key}` : g.type},
      g.shadow ? `${g.name} · shadow` : g.name)));
  }};
}

$('chain-filter').oninput = showChains;
