// The video, the split view's divider, the readouts and the notices.

const READOUT_PERIOD_MS = 900;
const NOTICE_DURATION_MS = 4000;
const HIGH_DELAY_S = 0.15;
const DIVIDER_KEY_STEPS = { ArrowLeft: -5, ArrowRight: 5 };
const MIN_DIVIDER_PERCENT = 3;

const contexts = ['raw', 'enhanced'].map((id) => getElement(id).getContext('bitmaprenderer'));
let readoutMs = -Infinity;
let noticeTimer = 0;

export function getElement(id) {
  return document.getElementById(id);
}

/** Capitalize the first word, unless it is part of a URL or a file name. */
export function capitalize(text) {
  return text.replace(/^[a-z](?=[a-z-]*( |$))/, (letter) => letter.toUpperCase());
}

/** Assign only a changed text, because screen readers announce each assignment. */
export function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

/** Draw both images in one task. The labels follow the frame, not the requested view. */
export function drawFrame({ raw, enhanced }) {
  [raw, enhanced].forEach((bitmap, index) => {
    if (!bitmap) return;
    const { canvas } = contexts[index];
    if (canvas.width !== bitmap.width || canvas.height !== bitmap.height) {
      Object.assign(canvas, { width: bitmap.width, height: bitmap.height });
      document.body.style.setProperty('--aspect-ratio', bitmap.width / bitmap.height);
    }
    contexts[index].transferFromImageBitmap(bitmap);
  });
  const view = raw && enhanced ? 'split' : raw ? 'raw' : 'enhanced';
  if (document.body.dataset.view !== view) document.body.dataset.view = view;
}

export function showStatus(status, hasSignal) {
  const list = getElement('warnings');
  const warnings = status.warnings.map(capitalize);
  if (list.textContent !== warnings.join('')) {
    const createItem = (textContent) => Object.assign(document.createElement('li'), { textContent });
    list.replaceChildren(...warnings.map(createItem));
  }
  getElement('recording-badge').hidden = !status.is_recording;
  setText('recording-badge', status.recording_name ? 'Recording' : 'Recording is starting');
  getElement('hold-badge').hidden = !status.settings.hold;
  setText('hold-badge', status.is_hold_waiting ? 'Hold is waiting for water' : 'Colors held');
  if (hasSignal && status.rate_hz && performance.now() - readoutMs > READOUT_PERIOD_MS) {
    readoutMs = performance.now();
    setText('rate', `${Math.round(status.rate_hz)} fps`);
    setText('delay', `${Math.round(1000 * status.delay_s)} ms`);
    setText('cast', capitalize([...new Set(status.casts)].join(' → ')));
    getElement('delay').classList.toggle('high', status.delay_s > HIGH_DELAY_S);
    getElement('reduced-badge').hidden = !status.is_reduced;
  }
}

export function clearReadouts() {
  for (const id of ['rate', 'delay', 'cast']) setText(id, '–');
  getElement('delay').classList.remove('high');
  getElement('reduced-badge').hidden = true;
}

/** Remove what only a connected server can confirm, such as that it is recording. */
export function clearStatus() {
  getElement('warnings').replaceChildren();
  for (const id of ['recording-badge', 'hold-badge']) getElement(id).hidden = true;
}

export function showNotice(text, isError = false) {
  const notice = getElement('notice');
  Object.assign(notice, { textContent: capitalize(text), hidden: false });
  notice.classList.toggle('error', isError);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.hidden = true), NOTICE_DURATION_MS);
}

export function enableDivider() {
  const divider = getElement('divider');
  const moveDivider = (percent) => {
    const clamped = Math.min(Math.max(percent, MIN_DIVIDER_PERCENT), 100 - MIN_DIVIDER_PERCENT);
    divider.setAttribute('aria-valuenow', Math.round(clamped));
    document.body.style.setProperty('--split', `${clamped}%`);
  };
  divider.onpointerdown = (event) => {
    event.preventDefault(); // With the focus, it would receive the sliders' arrow keys.
    divider.setPointerCapture(event.pointerId);
  };
  divider.onpointermove = ({ pointerId, clientX }) => {
    if (divider.hasPointerCapture(pointerId)) moveDivider((100 * clientX) / innerWidth);
  };
  divider.onkeydown = (event) => {
    if (!(event.key in DIVIDER_KEY_STEPS)) return;
    event.preventDefault();
    moveDivider(Number(divider.getAttribute('aria-valuenow')) + DIVIDER_KEY_STEPS[event.key]);
  };
}
