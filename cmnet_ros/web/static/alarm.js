// The warning over a frozen image. It runs on the page's own timer, so it needs no server.

import { getElement, setText } from './display.js';

// From the frame's arrival at the server, which leaves time to draw the warning within a second.
const MAX_FRAME_AGE_MS = 750;
const UPDATE_PERIOD_MS = 250;
const CONNECTING = 'Connecting…';
const CONNECTION_LOST = 'The connection to the video computer is lost. Reconnecting…';

export class SignalAlarm {
  #arrivalMs = -Infinity;
  #drawMs = -Infinity;
  #statusMs = -Infinity;
  #connectMs = -Infinity;
  #disconnectReason = null;
  #timer = 0;
  #onChange;

  /** `onChange` is called with whether the warning is shown. */
  constructor(onChange) {
    this.#onChange = onChange;
  }

  get isActive() {
    return !getElement('alarm').hidden;
  }

  /** Hide the previous image, which may be another camera's. */
  recordConnect() {
    this.#connectMs = performance.now();
    this.#arrivalMs = -Infinity;
    this.#disconnectReason = null;
    this.#update();
  }

  recordFrame(arrivalMs) {
    this.#arrivalMs = arrivalMs;
    this.#drawMs = performance.now();
    this.#update();
  }

  recordStatus() {
    this.#statusMs = performance.now();
    this.#disconnectReason = null;
  }

  recordDisconnect(reason) {
    this.#disconnectReason = reason || CONNECTION_LOST;
    this.#update();
  }

  #update() {
    const ageMs = performance.now() - this.#arrivalMs;
    const isActive = this.#disconnectReason !== null || ageMs >= MAX_FRAME_AGE_MS;
    clearTimeout(this.#timer);
    const delayMs = isActive ? UPDATE_PERIOD_MS : Math.ceil(MAX_FRAME_AGE_MS - ageMs);
    this.#timer = setTimeout(() => this.#update(), delayMs);
    if (isActive) {
      const [title, reason] = this.#describeCause();
      getElement('alarm').classList.toggle('connecting', title === CONNECTING);
      setText('alarm-title', title);
      setText('alarm-reason', reason);
      setText('alarm-age', ageMs < Infinity ? `This image is ${formatAge(ageMs)} old.` : '');
    }
    getElement('video').classList.toggle('empty', ageMs === Infinity);
    if (isActive !== this.isActive) {
      getElement('alarm').hidden = !isActive;
      this.#onChange(isActive);
    }
  }

  #describeCause() {
    const nowMs = performance.now();
    if (this.#disconnectReason) return ['NO SIGNAL', this.#disconnectReason];
    if (nowMs - this.#connectMs < MAX_FRAME_AGE_MS) return [CONNECTING, ''];
    if (nowMs - this.#statusMs > 2 * UPDATE_PERIOD_MS) return ['NO SIGNAL', CONNECTION_LOST];
    const isLate = this.#drawMs - this.#arrivalMs >= MAX_FRAME_AGE_MS;
    if (isLate && nowMs - this.#drawMs < MAX_FRAME_AGE_MS) {
      return ['VIDEO DELAYED', 'The computer or the network is too slow.'];
    }
    return ['NO SIGNAL', 'No new image is arriving from the camera.'];
  }
}

function formatAge(ageMs) {
  const seconds = Math.round(ageMs / 1000);
  return seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} min`;
}
