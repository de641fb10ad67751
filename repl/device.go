package repl

func openDevice() func() (string, error) { return func() (string, error) { return "", nil } }

func synchronize() {}
