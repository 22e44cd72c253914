const refreshIntervalMs = 2000;

// The bans come second, because their remaining time is computed from overview.now.
async function refreshPanels() {
  await showOverview();
  await showBans();
}

// The overview and the bans are polled separately, so that an unresponsive store does not block the charts.
async function pollPanel(showPanel) {
  for (;;) {
    await new Promise(resolve => setTimeout(resolve, refreshIntervalMs));
    if (!document.hidden) await showPanel();
  }
}

refreshPanels();
pollPanel(showOverview);
pollPanel(showBans);
document.onvisibilitychange = () => document.hidden || refreshPanels();
