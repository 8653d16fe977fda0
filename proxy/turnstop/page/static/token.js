// The admin token. It lasts as long as its tab, and a new tab asks the open ones for it.

const KEY = "turnstop-token";
const otherTabs = new BroadcastChannel(KEY);

export const token = () => sessionStorage.getItem(KEY);
export const keepToken = (value) => sessionStorage.setItem(KEY, value.trim());
export const dropToken = () => sessionStorage.removeItem(KEY);

/** Keep a token that the address brings, and take it out of the address and the tab's history. */
export function takeTokenFromAddress() {
  // A token may hold a plus sign, which a query string would read as a space.
  const fields = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  if (!fields.has("token")) return;
  const given = fields.get("token");
  fields.delete("token");
  history.replaceState(null, "", fields.size ? `#${fields}` : location.pathname);
  keepToken(given);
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
