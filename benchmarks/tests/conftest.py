from sandbox import guard

guard.install()
