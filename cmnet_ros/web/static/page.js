// The page's entry point: connects the stream, the controls and the keyboard.

import { SignalAlarm } from './alarm.js';
import { createControl, sendCommand } from './controls.js';
import * as display from './display.js';
import { VideoStream } from './stream.js';

const { getElement, setText, showNotice } = display;
const IDLE_TIMEOUT_MS = 5000;
const DOWNLOAD_TIMEOUT_MS = 60000;
const VIEWS = ['raw', 'split', 'enhanced'];

const controls = {};
let cameraCount = 1;
let isRecording = false;
let recordingName = '';
let idleTimer = 0;

const alarm = new SignalAlarm((isActive) => isActive && display.clearReadouts());
const stream = new VideoStream({
  onConnect() {
    alarm.recordConnect();
    display.clearStatus();
  },
  onConfiguration({ cameras, controls: specs }) {
    for (const spec of specs) controls[spec.name] ??= createControl(spec);
    cameraCount = cameras.length;
    document.title = `${cameras[stream.cameraIndex]} · CM-Net`;
    setText('camera-badge', cameras[stream.cameraIndex]);
    for (const id of ['camera-badge', 'next-camera']) getElement(id).hidden = cameraCount < 2;
  },
  onStatus(status) {
    alarm.recordStatus();
    display.showStatus(status, !alarm.isActive);
    for (const [name, value] of Object.entries(status.settings)) {
      controls[name].showServerValue(value);
    }
    showRecording(status);
  },
  onFrame(frame) {
    display.drawFrame(frame);
    alarm.recordFrame(frame.arrivalMs);
  },
  onDisconnect(reason) {
    alarm.recordDisconnect(reason);
    display.clearStatus();
  },
});

/** The URL holds the view and the camera, so that a reload or a bookmark restores them. */
function storeSelection() {
  history.replaceState(null, '', `#view=${stream.view}&camera=${stream.cameraIndex}`);
}

function selectView(view) {
  stream.selectView(view);
  for (const button of getElement('views').children) {
    button.setAttribute('aria-pressed', button.dataset.view === view);
  }
}

function selectNextCamera() {
  stream.cameraIndex = (stream.cameraIndex + 1) % cameraCount;
  storeSelection();
  stream.connect();
}

function showRecording(status) {
  isRecording = status.is_recording;
  const name = isRecording ? status.recording_name : '';
  if (name && name !== recordingName) showNotice(`Recording to ${name}`);
  recordingName = name;
  const button = getElement('record');
  button.hidden = !status.can_record;
  button.setAttribute('aria-pressed', isRecording);
  button.querySelector('span').textContent = isRecording ? 'Stop' : 'Record';
}

async function toggleRecording() {
  const name = recordingName;
  const path = `cameras/${stream.cameraIndex}/recording`;
  const response = await sendCommand('PUT', path, !isRecording);
  if (response && name) showNotice(`Stopped recording ${name}`);
}

async function saveSnapshot() {
  const response = await sendCommand('POST', `cameras/${stream.cameraIndex}/snapshot`);
  if (!response) return;
  const [, download] = response.headers.get('Content-Disposition').match(/"(.*)"/);
  const href = URL.createObjectURL(response.body);
  Object.assign(document.createElement('a'), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_TIMEOUT_MS);
  showNotice(`Snapshot: ${download}`);
}

function toggleFullscreen() {
  if (document.fullscreenElement) document.exitFullscreen();
  else document.documentElement.requestFullscreen();
}

function resetSliders() {
  for (const control of Object.values(controls)) {
    if (control.spec.limits) control.changeValue(control.spec.default);
  }
}

function showToolbar() {
  document.body.classList.remove('idle');
  clearTimeout(idleTimer);
  idleTimer = setTimeout(() => {
    if (document.querySelector('#toolbar:active, #toolbar :focus-visible')) showToolbar();
    else document.body.classList.add('idle');
  }, IDLE_TIMEOUT_MS);
}

/** Browsers offer the wake lock only on localhost and HTTPS, and release it in a hidden page. */
function requestWakeLock() {
  navigator.wakeLock?.request().catch(() => {});
}

// The button that each key clicks. A held key does not repeat the click.
const BUTTON_KEYS = {
  1: '#views [data-view=raw]',
  2: '#views [data-view=split]',
  3: '#views [data-view=enhanced]',
  h: '#hold',
  s: '#snapshot',
  r: '#record',
  c: '#next-camera',
  f: '#fullscreen',
  '?': '#show-help',
};
const SLIDER_KEYS = {
  arrowup: ['strength', 1],
  arrowdown: ['strength', -1],
  arrowright: ['clarity', 1],
  arrowleft: ['clarity', -1],
};

function handleKey(event) {
  if (event.ctrlKey || event.altKey || event.metaKey || event.defaultPrevented) return;
  const key = event.key.toLowerCase();
  showToolbar();
  if (key in SLIDER_KEYS && !event.target.matches('input')) {
    const [name, stepCount] = SLIDER_KEYS[key];
    controls[name]?.stepValue(stepCount);
  } else if (key in BUTTON_KEYS && !event.repeat) {
    document.querySelector(`${BUTTON_KEYS[key]}:not([hidden])`)?.click();
  } else if (key === '0') {
    resetSliders();
  } else if (key === 'escape') {
    getElement('help').hidden = true;
  }
}

for (const button of getElement('views').children) {
  button.onclick = () => {
    selectView(button.dataset.view);
    storeSelection();
  };
}
getElement('snapshot').onclick = saveSnapshot;
getElement('record').onclick = toggleRecording;
getElement('next-camera').onclick = selectNextCamera;
getElement('fullscreen').onclick = toggleFullscreen;
getElement('fullscreen').hidden = !document.fullscreenEnabled;
getElement('show-help').onclick = () => getElement('help').toggleAttribute('hidden');
getElement('video').onclick = () => (getElement('help').hidden = true);
// A control that kept the focus after a click would receive the arrow keys and the space bar.
getElement('toolbar').onpointerup = () => setTimeout(() => document.activeElement.blur());
addEventListener('keydown', handleKey);
// A tap shows the toolbar when it ends, so that it cannot press a button that was invisible.
addEventListener('click', showToolbar);
addEventListener('pointermove', ({ pointerType }) => pointerType === 'mouse' && showToolbar());
getElement('toolbar').oninput = showToolbar;
document.addEventListener('visibilitychange', requestWakeLock);

const selection = new URLSearchParams(location.hash.slice(1));
stream.cameraIndex = Number(selection.get('camera'));
selectView(VIEWS.find((view) => view === selection.get('view')) ?? 'enhanced');
display.enableDivider();
showToolbar();
requestWakeLock();
stream.connect();
