# Tells the proxy beside it to reload whenever the kubelet has changed the mounted settings or keys.
trap 'exit 0' TERM
loaded=
while :; do
  sleep 3 & wait $!
  mounted=$(cksum /etc/turnstop/*)
  if [ "$mounted" != "$loaded" ]; then
    # A failure is tried again, since the proxy may be starting. Going back to the old file must reload too.
    if turnstop reload; then loaded=$mounted; else loaded=; sleep 7 & wait $!; fi
  fi
done
