// What leaves the page: requests to its own server, if it has one, downloads, and what the browser keeps for it.

// A refusal's error has the server's words and its status.
async function ask(path, method = "GET", content = undefined, signal = undefined) {
  const options = { method, signal, body: JSON.stringify(content), headers: { "Content-Type": "application/json" } };
  const address = new URL(path, location), token = new URLSearchParams(location.search).get("token");
  if (token) address.searchParams.set("token", token);
  const unreachable = () => {
    throw new Error("birdsight has stopped, or cannot be reached.");
  };
  const response = await fetch(address, options).catch(unreachable);
  const text = await response.text().catch(unreachable);
  if (!response.ok) throw Object.assign(new Error(text), { status: response.status });
  return JSON.parse(text);
}

function download(name, text) {
  html("a", { download: name, href: `data:application/octet-stream,${encodeURIComponent(text)}` }).click();
}

// Values in localStorage or sessionStorage. What that refuses stays in memory, and the browser asks before it goes.
class Kept {
  constructor(storageName, prefix) {
    Object.assign(this, { prefix: `birdsight ${prefix} `, refused: new Map() });
    try {
      this.storage = globalThis[storageName];
    } catch {} // as in a notebook's frame
    addEventListener("beforeunload", (event) => this.refused.size && event.preventDefault());
  }

  get(name) {
    return JSON.parse(this.refused.get(name) ?? this.storage?.getItem(this.prefix + name) ?? null);
  }

  set(name, value) {
    this.refused.delete(name);
    this.storage?.removeItem(this.prefix + name);
    if (!value) return;
    try {
      this.storage.setItem(this.prefix + name, JSON.stringify(value));
    } catch {
      this.refused.set(name, JSON.stringify(value));
    }
  }

  values() {
    const own = Object.keys(this.storage ?? {}).filter((key) => key.startsWith(this.prefix));
    return [...own.map((key) => key.slice(this.prefix.length)), ...this.refused.keys()].map((name) => this.get(name)).filter(Boolean);
  }
}
