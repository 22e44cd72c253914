// Renders the captcha that refusal specifies into container. Both kinds put their
// answer in form fields, so it is submitted with the form.
export function showCaptcha(container, refusal, onError) {
  const show = refusal.captcha === "altcha" ? showAltcha : showImage;
  return show(container, refusal.challenge_url, onError).catch(onError);
}

async function showAltcha(container, url) {
  await import("/altcha.js");
  const widget = document.createElement("altcha-widget");
  widget.setAttribute("challenge", url);
  container.replaceChildren(widget);
}

async function showImage(container, url, onError) {
  container.replaceChildren(document.getElementById("image-captcha").content.cloneNode(true));
  const [image, audio] = container.querySelectorAll("img, audio");
  const [id, answer] = container.querySelectorAll("input");

  // The image and the audio are different puzzles, and each allows one attempt.
  async function loadPuzzle(query) {
    const response = await fetch(url + query);
    const puzzle = await response.json();
    if (!response.ok) throw new Error(puzzle.detail);
    audio.pause();
    image.hidden = !puzzle.image;
    audio.hidden = !puzzle.audio;
    (puzzle.image ? image : audio).src = puzzle.image ?? puzzle.audio;
    id.value = puzzle.id;
    answer.value = "";
    answer.focus();
  }

  audio.autoplay = true;
  container.querySelector(".picture").onclick = () => loadPuzzle("").catch(onError);
  container.querySelector(".listen").onclick = () => loadPuzzle("?audio").catch(onError);
  await loadPuzzle("");
}
