apiVersion: v2
name: hdstream
description: The workers of one hdstream router
version: 0.1.0
appVersion: 0.1.0
