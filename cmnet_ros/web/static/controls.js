// The controls of the shared settings, which are built from the server's declarations.

import { capitalize, getElement, showNotice } from './display.js';

const REQUEST_TIMEOUT_MS = 15000;
// A status that was sent before a change must not move the control back.
const STATUS_HOLDOFF_MS = 500;
const SLIDER_STEP = 0.05;

/** Send a command. On failure, show the reason and return null. */
export async function sendCommand(method, path, value) {
  try {
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await fetch(path, { method, body: JSON.stringify(value), signal });
    if (response.ok) return { headers: response.headers, body: await response.blob() };
    showNotice(await response.text(), true);
  } catch {
    showNotice('The video computer did not answer.', true);
  }
  return null;
}

class SettingControl {
  #isSending = false;
  #changeMs = -Infinity;

  constructor(spec, templateId) {
    this.spec = spec;
    this.element = getElement(templateId).content.firstElementChild.cloneNode(true);
    this.element.title = spec.description;
    this.element.querySelector('span').textContent = capitalize(spec.name);
  }

  showServerValue(value) {
    const isSettled = !this.#isSending && performance.now() - this.#changeMs > STATUS_HOLDOFF_MS;
    if (isSettled && value !== this.value) this.showValue(value);
  }

  /** One request is in flight at a time, so the values of a drag arrive in order. */
  async changeValue(value) {
    this.showValue(value);
    if (this.#isSending) return;
    this.#isSending = true;
    let sentValue;
    while (sentValue !== this.value) {
      sentValue = this.value;
      await sendCommand('PUT', `settings/${this.spec.name}`, sentValue);
    }
    this.#isSending = false;
    this.#changeMs = performance.now();
  }
}

class Slider extends SettingControl {
  constructor(spec) {
    super(spec, 'slider-template');
    const [min, max] = spec.limits;
    this.input = this.element.querySelector('input');
    Object.assign(this.input, { id: spec.name, min, max, step: SLIDER_STEP });
    this.element.htmlFor = spec.name;
    this.input.oninput = () => this.changeValue(this.input.valueAsNumber);
    this.showValue(spec.default);
    getElement('sliders').append(this.element);
  }

  showValue(value) {
    const [min, max] = this.spec.limits;
    this.value = this.input.value = value;
    this.input.style.setProperty('--fill', `${(100 * (value - min)) / (max - min)}%`);
    this.element.querySelector('output').textContent = `${Math.round(100 * value)}%`;
  }

  stepValue(stepCount) {
    this.input.stepUp(stepCount);
    this.changeValue(this.input.valueAsNumber);
  }
}

class Switch extends SettingControl {
  constructor(spec) {
    super(spec, 'switch-template');
    this.element.id = spec.name;
    this.element.onclick = () => this.changeValue(!this.value);
    this.showValue(spec.default);
    getElement('actions').prepend(this.element);
  }

  showValue(value) {
    this.value = value;
    this.element.setAttribute('aria-pressed', value);
  }
}

export function createControl(spec) {
  return spec.limits ? new Slider(spec) : new Switch(spec);
}
