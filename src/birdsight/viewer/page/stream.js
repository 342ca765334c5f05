// The link to a live map's server, which mends itself.

const QUIET_MS = 2900; // the server speaks every second
const OPENING_MS = 4000;
const BEHIND_S = 4; // states that come this much later than usual have been queued on the way
const CLOCK_CREEP = 1e-3; // two machines' clocks part more slowly than this
const RETRY_MS = [500, 4000]; // the first wait, and the longest
const STREAM_RATE_HZ = 15;

class Stream {
  constructor(onState, onLoss) {
    Object.assign(this, { onState, onLoss, retry_ms: RETRY_MS[0] });
    document.addEventListener("visibilitychange", () => this.open());
    this.open();
  }

  // A hidden tab shows nothing, so it reads nothing.
  open() {
    this.shut();
    if (document.hidden) return this.onLoss("");
    const address = new URL(`api/v1/stream?rate_hz=${STREAM_RATE_HZ}`, location.href);
    this.socket = new WebSocket(address.href.replace("http", "ws"));
    this.socket.onmessage = ({ data }) => this.hear(JSON.parse(data));
    this.socket.onclose = ({ reason }) => this.lose(reason);
    this.usual = undefined;
    this.after(OPENING_MS, () => this.lose(""));
  }

  hear(message) {
    if (message.type !== "state") return;
    const now_s = performance.now() / 1000;
    const lag_s = now_s - message.published_s;
    const least_s = this.usual ? this.usual.lag_s + CLOCK_CREEP * (now_s - this.usual.now_s) : lag_s;
    if (lag_s > least_s + BEHIND_S) return this.lose("The network is too slow for the map.");
    Object.assign(this, { usual: { now_s, lag_s: Math.min(lag_s, least_s) }, retry_ms: RETRY_MS[0] });
    this.after(QUIET_MS, () => this.lose(""));
    this.onState(message);
  }

  lose(reason) {
    this.shut();
    this.onLoss(reason);
    this.after(this.retry_ms, () => this.open());
    this.retry_ms = Math.min(2 * this.retry_ms, RETRY_MS[1]);
    // A WebSocket does not tell why it was refused. With another token, the page must ask for it.
    const options = { method: "HEAD", signal: AbortSignal.timeout(OPENING_MS) };
    fetch("./", options).then(({ status }) => status === 401 && location.reload(), () => {});
  }

  shut() {
    clearTimeout(this.timer);
    if (this.socket) Object.assign(this.socket, { onmessage: null, onclose: null }).close();
  }

  after(wait_ms, action) {
    clearTimeout(this.timer);
    this.timer = setTimeout(action, wait_ms);
  }
}
