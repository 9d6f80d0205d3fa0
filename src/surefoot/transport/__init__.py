"""How clients and agents reach a server: addresses, TLS, requests and transfers."""
