import { showCaptcha } from "/captcha.js";

// Messages by refusal code. For other codes the page shows the server's detail.
const messagesByCode = {
  captcha_required: "Please solve the captcha first.",
  captcha_wrong: "That was not right. Here is another captcha.",
  captcha_expired: "The captcha has expired. Here is another.",
  rate_limited: "Too many tries. Please wait.",
  banned: "Too many refused requests came from your address. Please wait.",
};

// Submits form with fetch, and shows a refusal's captcha or retry delay.
// The server's response is inserted as text, never as HTML.
function bindForm(form, waitingLabel, onSuccess) {
  const button = form.querySelector("[type=submit]");
  const message = form.querySelector(".message");
  const captchaContainer = form.querySelector(".captcha");
  const label = button.textContent;
  let challenge, timer;

  function showMessage(severity, text) {
    message.dataset.severity = severity;
    message.textContent = text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");
  }

  // Reads the clock on every tick, because timers are delayed in a hidden tab.
  function countDownTo(end) {
    clearTimeout(timer);
    const remainingMs = end - Date.now();
    button.disabled = remainingMs > 0;
    button.textContent = remainingMs > 0 ? `${waitingLabel} ${formatDuration(Math.ceil(remainingMs / 1000))}` : label;
    timer = remainingMs > 0 ? setTimeout(countDownTo, remainingMs % 1000 || 1000, end) : undefined;
  }

  // The delay applies to one phone number or user name, so editing it enables the button.
  form.elements[0].oninput = () => timer && countDownTo(0);

  form.onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    let retryAfter = 0;
    try {
      const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(new FormData(form)) });
      const body = await response.json();
      retryAfter = Number(response.headers.get("Retry-After"));
      if (response.ok) {
        challenge = undefined;
        captchaContainer?.replaceChildren();
        showMessage("good", onSuccess(body));
      } else {
        showMessage(body.code === "captcha_required" ? "plain" : "bad", messagesByCode[body.code] ?? body.detail);
        if (body.captcha) challenge = body;
        // A captcha allows one attempt, so the next submission needs a new one.
        if (challenge) await showCaptcha(captchaContainer, challenge, (error) => showMessage("bad", `No captcha: ${error.message}`));
      }
    } catch {
      showMessage("bad", "The shop cannot be reached.");
    }
    countDownTo(Date.now() + retryAfter * 1000);
  };
}

function formatDuration(seconds) {
  const [h, m, s] = [seconds / 3600, (seconds / 60) % 60, seconds % 60].map(Math.floor);
  return h ? `${h} h ${m} min` : `${m}:${String(s).padStart(2, "0")}`;
}

const { send, verify, login } = document.forms;
const formatSignedIn = (body) => `You are signed in as ${body.signed_in}.`;

bindForm(send, "Resend in", (body) => {
  verify.hidden = false;
  verify.elements.phone.value = document.getElementById("number").textContent = body.sent_to;
  verify.elements.code.value = verify.querySelector(".message").textContent = "";
  verify.elements.code.focus();
  return `A code went to ${body.sent_to}.`;
});
bindForm(verify, "Try again in", formatSignedIn);
bindForm(login, "Try again in", formatSignedIn);
