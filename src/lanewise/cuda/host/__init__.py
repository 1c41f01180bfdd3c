"""The part of `lanewise.cuda` that runs on the host: devices, arrays, streams and events."""
