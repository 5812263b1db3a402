"""The built-in scenarios: plain scripts, written as a user's would be. The harness never imports them."""
