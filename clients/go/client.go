// Package shortlist is the client of Shortlist, a gRPC service that samples N candidates from one
// prompt and returns the best valid one. The messages are in [shortlist/shortlistv1].
//
// A call fails with an [*Error]. Its context's deadline covers all of its retries.
package shortlist

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"iter"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	pb "shortlist/shortlistv1"
)

// Client is a connection to Shortlist servers. It is safe for concurrent use.
type Client struct {
	settings
	channels []*grpc.ClientConn
	turn     atomic.Uint32
	closed   atomic.Bool
}

// New returns a client of the server at address, or at 127.0.0.1:50051 if address is empty. The
// address may list several servers, separated by commas, and calls take turns at them. The client
// connects on the first call.
func New(address string, options ...Option) (*Client, error) {
	settings, err := newSettings(options)
	c := &Client{settings: settings}
	if err == nil {
		err = c.dial(cmp.Or(address, "127.0.0.1:50051"))
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("shortlist: %w", err)
	}
	return c, nil
}

// Generate returns when every candidate has finished. A response always has Best: if no candidate
// is valid, the error is a [*NoValidCandidateError].
func (c *Client) Generate(
	ctx context.Context, request *pb.GenerateRequest, options ...CallOption,
) (*pb.GenerateResponse, error) {
	generate := c.generator(ctx, options)
	return answer(request, options, generate, generate)
}

// Rank is like [Client.Generate], but scores and ranks the given texts instead of sampling.
func (c *Client) Rank(
	ctx context.Context, request *pb.GenerateRequest, texts []string, options ...CallOption,
) (*pb.GenerateResponse, error) {
	rank := func(sent *pb.GenerateRequest) (*pb.GenerateResponse, error) {
		return unary(ctx, c, stub.Rank, &pb.RankRequest{Request: sent, Texts: texts}, options)
	}
	return answer(request, options, rank, nil)
}

// Stream yields the events of one generation. Ranging over it makes the call, leaving the loop
// cancels it, and an error ends it. If no candidate is valid, the result event has no Best.
func (c *Client) Stream(
	ctx context.Context, request *pb.GenerateRequest, options ...CallOption,
) iter.Seq2[*pb.StreamGenerateResponse, error] {
	return func(yield func(*pb.StreamGenerateResponse, error) bool) {
		plan, err := newPlan(request, options)
		if err != nil {
			yield(nil, err)
			return
		}
		generate := c.generator(ctx, options)
		for event, err := range streaming(ctx, c, stub.StreamGenerate, plan.request, options) {
			if last, ok := event.GetEvent().(*pb.StreamGenerateResponse_Result); ok {
				last.Result, err = plan.settle(last.Result, generate)
			}
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(event, nil) {
				return
			}
		}
	}
}

// RenderPrompt gives the text that the model would read for this request, and its count of tokens.
func (c *Client) RenderPrompt(
	ctx context.Context, request *pb.GenerateRequest, options ...CallOption,
) (*pb.RenderPromptResponse, error) {
	return unary(ctx, c, stub.RenderPrompt, mergedWithTask(request, options), options)
}

// CheckConstraint compiles a constraint without generating, and says what no mask enforces.
func (c *Client) CheckConstraint(
	ctx context.Context, request *pb.CheckConstraintRequest, options ...CallOption,
) (*pb.CheckConstraintResponse, error) {
	return unary(ctx, c, stub.CheckConstraint, request, options)
}

// ServerInfo lists the models, and describes the default one, with the limits and the defaults.
func (c *Client) ServerInfo(
	ctx context.Context, options ...CallOption,
) (*pb.GetServerInfoResponse, error) {
	return c.ServerInfoFor(ctx, "", options...)
}

// ServerInfoFor is like [Client.ServerInfo], but describes the named model, of any kind.
func (c *Client) ServerInfoFor(
	ctx context.Context, model string, options ...CallOption,
) (*pb.GetServerInfoResponse, error) {
	return unary(ctx, c, stub.GetServerInfo, &pb.GetServerInfoRequest{Model: model}, options)
}

type sender func(*pb.GenerateRequest) (*pb.GenerateResponse, error)

func (c *Client) generator(ctx context.Context, options []CallOption) sender {
	return func(request *pb.GenerateRequest) (*pb.GenerateResponse, error) {
		return unary(ctx, c, stub.Generate, request, options)
	}
}

func answer(
	request *pb.GenerateRequest, options []CallOption, send, generate sender,
) (*pb.GenerateResponse, error) {
	plan, err := newPlan(request, options)
	if err != nil {
		return nil, err
	}
	response, err := send(plan.request)
	if err == nil {
		response, err = plan.settle(response, generate)
	}
	if err != nil {
		return nil, err
	}
	if response.Best == nil {
		return nil, newNoValidCandidateError(response)
	}
	return response, nil
}

func unary[Request, Response any](
	ctx context.Context,
	c *Client,
	method func(stub, context.Context, *Request, ...grpc.CallOption) (*Response, error),
	request *Request,
	options []CallOption,
) (response *Response, _ error) {
	ctx = c.withMetadata(ctx, options)
	err := c.retry(ctx, func(s stub) (err error) {
		response, err = method(s, ctx, request)
		return err
	})
	if err != nil {
		return nil, fromStatus(err)
	}
	return response, nil
}

// streaming yields a call's events, and last its error if it has one. Leaving the loop cancels it.
func streaming[Request, Event any](
	ctx context.Context,
	c *Client,
	method func(
		stub, context.Context, *Request, ...grpc.CallOption,
	) (grpc.ServerStreamingClient[Event], error),
	request *Request,
	options []CallOption,
) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		ctx, cancel := context.WithCancel(c.withMetadata(ctx, options))
		defer cancel()

		// Only the first event is retried: a later restart would repeat what the caller has seen.
		var stream grpc.ServerStreamingClient[Event]
		var event *Event
		err := c.retry(ctx, func(s stub) (err error) {
			if stream, err = method(s, ctx, request); err == nil {
				event, err = stream.Recv()
			}
			return err
		})
		for err == nil {
			if !yield(event, nil) {
				return
			}
			// Recv alone would go on to deliver the events that are already buffered.
			if err = status.FromContextError(ctx.Err()).Err(); err == nil {
				event, err = stream.Recv()
			}
		}
		if err != io.EOF {
			yield(nil, fromStatus(err))
		}
	}
}
