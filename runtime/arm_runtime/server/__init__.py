"""Ranking over HTTP: `app` has the routes, `access` says who may call, and `banks` keeps named banks up to date."""
