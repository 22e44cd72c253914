const ruleColorCount = 6;

function createPath(d, className, fill) {
  const node = document.createElementNS('http://www.w3.org/2000/svg', 'path');
  node.setAttribute('d', d);
  node.setAttribute('class', className);
  node.style.fill = fill ?? '';
  return node;
}

function sumSeries(series, points) {
  const counts = Array(points).fill(0);
  for (const s of series) s.counts.forEach((n, i) => { counts[i] += n; });
  return counts;
}

const filterByOutcome = (series, outcome) => series.filter(s => s.outcome === outcome);

// drawBars stacks layers of {counts, color}. Each point is one unit wide, and the count maxCount has the full height.
function drawBars(svg, layers, points, maxCount, gap) {
  svg.setAttribute('viewBox', `0 0 ${points} 100`);
  const tops = Array(points).fill(100);
  return layers.map(({counts, color}) => createPath(counts.map((n, i) => {
    const height = 100 * n / maxCount;
    tops[i] -= height;
    return n ? `M${i} ${tops[i]}h${1 - gap}v${height}h${gap - 1}z` : '';
  }).join(''), '', color));
}

function drawSparkline(svg, admitted, refused) {
  const maxCount = Math.max(1, ...admitted.map((n, i) => n + refused[i]));
  const layers = [{counts: admitted, color: 'var(--admitted)'}, {counts: refused, color: 'var(--rule0)'}];
  svg.replaceChildren(createPath(`M0 100h${admitted.length}`, 'grid'), ...drawBars(svg, layers, admitted.length, maxCount, 0));
}

// selectTopSeries returns a layer for each series with a high total, and one for the sum of
// the others. The layers keep the order of series, so that colors are stable while totals change.
function selectTopSeries(series, maxLayers, points, getName) {
  const ranked = series.toSorted((a, b) => sum(b.counts) - sum(a.counts));
  const topSeries = ranked.slice(0, ranked.length > maxLayers ? maxLayers - 1 : maxLayers);
  const layers = series.filter(s => topSeries.includes(s)).map(s => ({name: getName(s), counts: s.counts}));
  if (topSeries.length < ranked.length) layers.push({name: 'other rules', counts: sumSeries(ranked.slice(topSeries.length), points)});
  return layers;
}

function roundUpScale(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.5, 2, 3, 4, 6, 8, 10].find(m => m * power >= value);
}

let pointerPosition = null; // from 0 (left edge) to 1, or null outside the chart

function drawTraffic({start, step_seconds: step, points, series}, chain) {
  const shown = series.filter(s => !chain || s.chain === chain);
  const getName = s => formatRuleName(chain ? '' : s.chain, s.rule);
  const bars = [
    {name: 'Admitted', counts: sumSeries(filterByOutcome(shown, 'admitted'), points), color: 'var(--admitted)'},
    ...selectTopSeries(filterByOutcome(shown, 'refused'), ruleColorCount, points, getName)
      .map((layer, i) => ({...layer, name: `Refused: ${layer.name}`, color: `var(--rule${i})`})),
  ];
  const shadowLayers = selectTopSeries(filterByOutcome(shown, 'shadow'), 2, points, getName)
    .map(layer => ({...layer, name: `Shadow: ${layer.name}`}));

  const rate = roundUpScale(Math.max(1, ...sumSeries(bars, points), ...shadowLayers.flatMap(layer => layer.counts)) / step);
  const maxCount = rate * step;
  const buildLine = counts =>
    counts.map((n, i) => n ? `${counts[i - 1] ? 'L' : 'M'}${i} ${100 - 100 * n / maxCount}h.8` : '').join('');
  const pointerIndex = pointerPosition === null ? null : Math.min(points - 1, Math.floor(pointerPosition * points));
  $('chart').replaceChildren(
    createPath([0, 50, 100].map(y => `M0 ${y}h${points}`).join(''), 'grid'),
    ...drawBars($('chart'), bars, points, maxCount, 0.18),
    ...shadowLayers.map(layer => createPath(buildLine(layer.counts), 'shadow-line')),
    createPath(pointerIndex === null ? '' : `M${pointerIndex} 0h.82v100h-.82z`, 'cursor'));

  const getPointTime = i => Date.parse(start) + i * step * 1000;
  $('chart-y').replaceChildren(...[rate, rate / 2, 0].map(r => createElement('span', {}, r ? `${formatCompact(r)}/s` : '0')));
  $('chart-x').replaceChildren(...[0, 0.5, 1].map(f =>
    createElement('span', {}, formatTime(getPointTime(f * points), points * step < 300))));
  $('legend-period').textContent = pointerIndex === null ? `Last ${formatDuration(points * step)}`
    : `${formatDuration(step)} from ${formatTime(getPointTime(pointerIndex), true)}`;
  $('legend').replaceChildren(...[...bars, ...shadowLayers].map(({name, counts, color}) => {
    const swatch = createElement('i', {className: color ? '' : 'dashed'});
    swatch.style.background = color ?? '';
    return createElement('li', {title: name}, swatch, createElement('span', {}, name),
      createElement('b', {}, formatNumber(pointerIndex === null ? sum(counts) : counts[pointerIndex])));
  }));
}
