package hub

// RetryDelay lets tests shorten the wait between attempts.
var RetryDelay = &retryDelay

// CacheFolder returns where the environment puts the cache.
func CacheFolder() (string, error) {
	s, err := readSettings()
	return s.cache, err
}
