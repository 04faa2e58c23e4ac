package shortlist

import (
	"context"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	defaultRetries = 5
	firstBackoff   = 100 * time.Millisecond
	maxBackoff     = 2 * time.Second
)

// retry repeats attempt while it fails with Unavailable. gRPC's own retry policy would stop at five
// attempts, and at a response's headers rather than at its first message.
func retry(ctx context.Context, retries int, attempt func() error) error {
	for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
		err := attempt()
		if status.Code(err) != codes.Unavailable || retries == 0 {
			return err
		}
		retries--
		// Jitter keeps the clients of a restarted server from all returning at once.
		select {
		case <-time.After(backoff/2 + rand.N(backoff/2)):
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}
