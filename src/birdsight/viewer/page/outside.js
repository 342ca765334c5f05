// What leaves the page: requests to its own server, if it has one, and downloads.

async function ask(path, method = "GET", content = undefined) {
  const options = { method, body: JSON.stringify(content), headers: { "Content-Type": "application/json" } };
  const address = new URL(path, location), token = new URLSearchParams(location.search).get("token");
  if (token) address.searchParams.set("token", token);
  const response = await fetch(address, options).catch(() => {
    throw new Error("birdsight has stopped, or cannot be reached.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.status === 204 ? null : response.json();
}

function download(name, text) {
  html("a", { download: name, href: `data:application/octet-stream,${encodeURIComponent(text)}` }).click();
}
