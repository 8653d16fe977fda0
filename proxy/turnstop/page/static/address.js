// The address says what the page shows, such as `#/runs/ID` or `#/runs?q=jira`, so that links and Back work.

const given = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value != null && value !== ""));

export function link(screen = "", id = null, fields = {}) {
  const query = given(fields);
  return `#/${screen}${id == null ? "" : `/${encodeURIComponent(id)}`}${query.size ? `?${query}` : ""}`;
}

export const withQuery = (path, fields) => `${path}?${given(fields)}`;

export function place() {
  const sharedRun = new URLSearchParams(location.hash.slice(1)).get("run"); // `#run=ID`
  if (sharedRun) return { screen: "runs", id: sharedRun, query: {} };
  const [, screen = "", id, query] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)$/) ?? [];
  // A query's reader takes a broken escape as it stands, where `decodeURIComponent` would throw.
  return { screen, id: id ? new URLSearchParams(`id=${id}`).get("id") : null, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** The present address, with some fields changed. A changed filter starts again at the first page. */
export function changed(fields) {
  const { screen, id, query } = place();
  return link(screen, id, { ...query, cursor: null, ...fields });
}

export const go = (address) => location.assign(address);
