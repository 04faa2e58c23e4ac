package shortlist

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"shortlist/shortlistv1"
)

const connectingPause = 5 * time.Millisecond

type stub = shortlistv1.ShortlistServiceClient

var defaultDialOptions = []grpc.DialOption{
	grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt)),
	// Calls fail at once while gRPC waits to reconnect. Its default wait, 1 s growing to 2 min,
	// would spend every retry on a server that is already back.
	grpc.WithConnectParams(grpc.ConnectParams{
		Backoff: backoff.Config{
			BaseDelay: firstBackoff, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second,
		},
		MinConnectTimeout: 20 * time.Second,
	}),
	grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"round_robin": {}}]}`),
	// No shorter, since a server with gRPC's defaults, such as Ray's proxy, hangs up at the fourth
	// ping in one silence.
	grpc.WithKeepaliveParams(keepalive.ClientParameters{
		Time: 60 * time.Second, Timeout: 20 * time.Second,
	}),
}

// channels has a channel to each address, so that each host has its own DNS look-ups, its own name
// checked under TLS, and its own choice of proxy.
type channels struct {
	all    []*grpc.ClientConn
	turn   atomic.Uint32
	closed atomic.Bool
}

func openChannels(address string, s settings) (*channels, error) {
	targets, err := targetsOf(address)
	if err != nil {
		return nil, err
	}
	c := &channels{}
	// From a random start, so that programs which make one call each are spread too.
	c.turn.Store(rand.Uint32())
	for _, target := range targets {
		own := []grpc.DialOption{grpc.WithTransportCredentials(s.transport)}
		if isLocal(target) {
			own = append(own, grpc.WithNoProxy())
		}
		conn, err := grpc.NewClient(target, slices.Concat(defaultDialOptions, own, s.dial)...)
		if err != nil {
			return nil, errors.Join(err, c.close())
		}
		c.all = append(c.all, conn)
	}
	return c, nil
}

func (c *channels) close() (err error) {
	c.closed.Store(true)
	for _, conn := range c.all {
		err = errors.Join(err, conn.Close())
	}
	return err
}

// round tries each address once, connected ones first, for as long as they are Unavailable.
func (c *channels) round(ctx context.Context, attempt func(stub) error) error {
	turn, untried := c.turn.Add(1), slices.Clone(c.all)
	for {
		chosen := choose(ctx, untried, turn)
		untried = slices.DeleteFunc(untried, func(conn *grpc.ClientConn) bool { return conn == chosen })
		err := attempt(shortlistv1.NewShortlistServiceClient(chosen))
		if status.Code(err) == codes.Canceled && ctx.Err() == nil && !c.closed.Load() {
			// A stopping gRPC server does this to the calls that it has not yet taken up.
			err = status.Error(codes.Unavailable, "the server cancelled the call")
		}
		if status.Code(err) != codes.Unavailable || len(untried) == 0 {
			return err
		}
	}
}

// choose waits while none is connected and one may yet be. With only one, gRPC does the waiting.
func choose(ctx context.Context, conns []*grpc.ClientConn, turn uint32) *grpc.ClientConn {
	for ; len(conns) > 1 && ctx.Err() == nil; time.Sleep(connectingPause) {
		ready, connecting := survey(conns)
		if len(ready) > 0 {
			return ready[turn%uint32(len(ready))]
		}
		if !connecting {
			break
		}
	}
	return conns[turn%uint32(len(conns))]
}

// survey also starts to connect the idle channels.
func survey(conns []*grpc.ClientConn) (ready []*grpc.ClientConn, connecting bool) {
	for _, conn := range conns {
		switch conn.GetState() {
		case connectivity.Ready:
			ready = append(ready, conn)
		case connectivity.Idle:
			conn.Connect()
			connecting = true
		case connectivity.Connecting:
			connecting = true
		}
	}
	return ready, connecting
}
