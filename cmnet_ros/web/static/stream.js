// The connection to one camera's stream. viewer.py describes the protocol.

const FRAME_HEADER_BYTES = 24;
const RECONNECT_DELAY_MS = 500;
// A broken cable closes no socket, so a connection without messages is replaced.
const RECEIVE_TIMEOUT_MS = 3000;

function decodeJpeg(buffer, offset, size) {
  const bytes = new Uint8Array(buffer, offset, size);
  return size ? createImageBitmap(new Blob([bytes], { type: 'image/jpeg' })) : null;
}

async function decodeFrame(buffer) {
  const header = new DataView(buffer);
  // On this page's clock, so a frame that the network has held back is known to be old.
  const arrivalMs = 1000 * (header.getFloat64(0, true) + header.getFloat64(8, true));
  const rawSize = header.getUint32(16, true);
  const [raw, enhanced] = await Promise.all([
    decodeJpeg(buffer, FRAME_HEADER_BYTES, rawSize),
    decodeJpeg(buffer, FRAME_HEADER_BYTES + rawSize, header.getUint32(20, true)),
  ]);
  return { raw, enhanced, arrivalMs: Math.min(arrivalMs, performance.now()) };
}

/**
 * Receives frames and statuses, and reconnects until it succeeds. A hidden page disconnects, so
 * that the server encodes nothing for it.
 */
export class VideoStream {
  cameraIndex = 0;
  view = 'enhanced';
  #listeners;
  #connection = new AbortController();
  #socket = null;
  #timer = 0;

  /** `listeners` has onConnect, onConfiguration, onStatus, onFrame and onDisconnect. */
  constructor(listeners) {
    this.#listeners = listeners;
    document.addEventListener('visibilitychange', () => this.connect());
  }

  selectView(view) {
    this.view = view;
    if (this.#socket?.readyState === WebSocket.OPEN) this.#sendState();
  }

  #sendState() {
    this.#socket.send(`${this.view} ${Math.floor(performance.now())}`);
  }

  /** Replace the current connection, if any. */
  connect() {
    this.#closeConnection();
    this.#listeners.onConnect();
    if (!document.hidden) this.#openConnection();
  }

  async #openConnection() {
    const { signal } = (this.#connection = new AbortController());
    this.#restartTimeout();
    try {
      // A restarted server may have other cameras, and a WebSocket hides why it was rejected.
      const response = await fetch('configuration', { signal });
      if (!response.ok) return this.#scheduleReconnect(await response.text());
      const configuration = await response.json();
      if (!(this.cameraIndex in configuration.cameras)) this.cameraIndex = 0;
      this.#listeners.onConfiguration(configuration);
      this.#openSocket(signal);
    } catch {
      if (!signal.aborted) this.#scheduleReconnect();
    }
  }

  #openSocket(signal) {
    const url = new URL(`cameras/${this.cameraIndex}/stream`, location.href);
    const socket = (this.#socket = new WebSocket(url.href.replace('http', 'ws')));
    let previousDraw = Promise.resolve();
    socket.binaryType = 'arraybuffer';

    const drawFrame = (frame) => {
      if (signal.aborted) return;
      this.#listeners.onFrame(frame);
      socket.send('decoded');
      requestAnimationFrame(() => signal.aborted || socket.send('drawn'));
    };
    const receiveMessage = ({ data }) => {
      this.#restartTimeout();
      if (typeof data === 'string') {
        this.#sendState();
        this.#listeners.onStatus(JSON.parse(data));
      } else {
        // Frames are decoded concurrently, and drawn in order.
        previousDraw = Promise.all([decodeFrame(data), previousDraw])
          .then(([frame]) => drawFrame(frame))
          .catch(() => signal.aborted || this.#scheduleReconnect('A frame could not be drawn.'));
      }
    };
    socket.addEventListener('message', receiveMessage, { signal });
    socket.addEventListener('close', ({ reason }) => this.#scheduleReconnect(reason), { signal });
  }

  #restartTimeout() {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#scheduleReconnect(), RECEIVE_TIMEOUT_MS);
  }

  #scheduleReconnect(reason) {
    this.#closeConnection();
    this.#listeners.onDisconnect(reason);
    this.#timer = setTimeout(() => this.#openConnection(), RECONNECT_DELAY_MS);
  }

  #closeConnection() {
    clearTimeout(this.#timer);
    this.#connection.abort();
    this.#socket?.close();
  }
}
