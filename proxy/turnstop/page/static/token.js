// The admin token, or a person's key. It lasts as long as its tab, and a new tab asks the open ones for it.

const KEY = "turnstop-token";
const otherTabs = new BroadcastChannel(KEY);

export const token = () => sessionStorage.getItem(KEY);
export const dropToken = () => sessionStorage.removeItem(KEY);

// A token may hold a plus sign, which a query string would read as a space.
const fieldsOf = (fragment) => new URLSearchParams(fragment.replaceAll("+", "%2B"));

/** People paste the token, or the whole link from `turnstop ui`. */
export function keepToken(text) {
  const inLink = fieldsOf(text.match(/#(\S*)/)?.[1] ?? "").get("token");
  sessionStorage.setItem(KEY, inLink ?? text.trim());
}

/** Keep a token that the address brings, and take it out of the address and the tab's history. */
export function takeTokenFromAddress() {
  const fields = fieldsOf(location.hash.slice(1));
  if (!fields.has("token")) return;
  keepToken(location.hash);
  fields.delete("token");
  history.replaceState(null, "", fields.size ? `#${fields}` : location.pathname);
}

/** Or the next reload would get the token back from another tab. */
export const signOutOtherTabs = () => otherTabs.postMessage({ signedOut: true });

export function shareTokenBetweenTabs(onToken, onSignOut) {
  otherTabs.onmessage = ({ data }) => {
    if (data.signedOut) onSignOut();
    if (data.wanted && token()) otherTabs.postMessage({ token: token() });
    if (data.token && !token()) {
      keepToken(data.token);
      onToken();
    }
  };
  if (!token()) otherTabs.postMessage({ wanted: true });
}
