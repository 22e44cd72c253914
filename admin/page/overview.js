let overview = null;
const fetchOverview = createOrderedCaller();

async function showOverview() {
  try {
    overview = await fetchOverview(`overview?minutes=${$('traffic-period').value}`) ?? overview;
  } catch (error) {
    showStatus('bad', `Not up to date: ${error.message}`, true);
    return;
  }
  const {instance, store, chains} = overview;
  document.title = `weir · ${instance}`;
  $('instance').textContent = instance;
  if (store.outage) showStatus('bad', 'The store is failing: failure modes apply');
  else showStatus('good', 'Live');
  for (const badge of document.querySelectorAll('.scope.stored')) {
    badge.textContent = store.shared ? 'All instances' : 'This instance';
    badge.classList.toggle('local', !store.shared);
  }
  setOptions($('traffic-chain'), [['', 'All chains'], ...chains.map(c => [c.name, c.name])]);
  showTraffic();
  showMostRefused(overview.most_refused);
  showStore(store);
  showChains();
  showBanForm();
}

function showStatus(severity, message, stale = false) {
  $('status').className = `status ${severity}`;
  if ($('status').textContent !== message) $('status').textContent = message;
  document.body.classList.toggle('stale', stale);
}

function showTraffic() {
  if (overview) drawTraffic(overview.traffic, $('traffic-chain').value);
}

function createGauge(ratio, full) {
  const bar = createElement('div');
  bar.style.width = `${100 * Math.min(ratio, 1)}%`;
  return createElement('div', {className: full ? 'gauge full' : 'gauge'}, bar);
}

function showMostRefused({since, clients}) {
  const items = clients.map(c => ({...c, ratio: c.refusals / clients[0].refusals}));
  renderRows($('most-refused'), items, c => c.client, ({client}) => {
    const detail = createElement('span'), count = createValueCell();
    const link = createElement('button',
      {className: 'link mono', title: 'Look up', onclick: createHandler(() => lookUpClient([client]))}, client);
    return {
      node: createElement('li', {}, createLabelCell(link, detail), count,
        createElement('button', {onclick: () => fillBanForm(client)}, 'Ban…')),
      update(c) {
        detail.textContent = formatRuleName(c.chain, c.rule);
        count.replaceChildren(formatNumber(c.refusals), createGauge(c.ratio, true));
      },
    };
  }, 'No client was refused.');
  $('most-refused-note').textContent = `Since ${formatTime(since)}. At high rates the counts are estimates.`;
}

function showStore(store) {
  const latency = store.wait_seconds ? `${formatCompact(store.wait_seconds * 1000)} ms` : '–';
  const statistics = [
    ['State', store.outage ? 'Failing' : 'Healthy', store.outage ? 'bad' : 'good'],
    ['Kind', store.shared ? 'Shared' : 'Memory'],
    store.shared ? ['Mean latency', latency] : ['Keys', formatNumber(store.keys)],
    ['Errors', formatNumber(store.errors), store.errors && 'warn'],
    ['Evictions', formatNumber(store.evictions), store.evictions && 'warn'],
    ['Bans imposed', formatNumber(store.bans)],
  ];
  $('store').replaceChildren(...statistics.map(([name, value, severity]) =>
    createElement('div', {}, createElement('dt', {}, name), createElement('dd', {className: severity || ''}, value))));
}

$('traffic-chain').onchange = showTraffic;
$('traffic-period').onchange = showOverview;
$('chart').onpointermove = event => {
  const box = $('chart').getBoundingClientRect();
  pointerPosition = Math.max(0, (event.clientX - box.left) / box.width);
  showTraffic();
};
$('chart').onpointerleave = () => {
  pointerPosition = null;
  showTraffic();
};
